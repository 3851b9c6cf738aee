/* One open socket or device, used by one thread at a time. Failures set errno. */
#ifndef PUDICA_PROVIDER_CONNECTION_H
#define PUDICA_PROVIDER_CONNECTION_H

#include <sys/types.h>

#include "client.h"

struct connection {
    int fd;
    bool is_device;
    pid_t opener;
    dev_t file_system;
    ino_t inode;
    struct remote_key checked; /* the service has shown that it holds this key */
};

struct connection *connection_open(const char *path);
void connection_close(struct connection *connection);

/* False after a fork, and after the program has closed the descriptor, as daemons do. */
bool connection_is_ours(const struct connection *connection);

bool connection_exchange(struct connection *connection, const struct pudica_request *request,
                         struct pudica_reply *reply);

#endif
