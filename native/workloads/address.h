/* An address is the absolute path of a unix socket, or the number of a port on 127.0.0.1. */
#ifndef PUDICA_ADDRESS_H
#define PUDICA_ADDRESS_H

/* Each returns a connected socket, or -1 with errno set. */
int connect_to(const char *address);
int accept_one(const char *address);

#endif
