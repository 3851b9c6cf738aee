/* One client. Nothing here blocks, so a slow or silent client never holds a worker. */
#ifndef PUDICA_CONNECTION_H
#define PUDICA_CONNECTION_H

#include "service.h"

struct connection {
    int fd;
    size_t received, sent, reply_size;
    bool close_after_reply;
    struct pudica_request request;
    struct pudica_reply reply;
};

/* Answers at most one request. Returns the epoll events to wait for, or 0 to close. */
uint32_t connection_advance(struct connection *connection, struct pudica_worker *worker);

#endif
