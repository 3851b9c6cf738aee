/* One client. Nothing here blocks, so a slow or silent client never holds a worker. */
#ifndef PUDICA_CONNECTION_H
#define PUDICA_CONNECTION_H

#include "service.h"

struct connection {
    int fd;
    struct connection *previous, *next; /* in the server's list */
    /*
     * While a request or a reply is stuck half-way: what poll would report once it can go on, and
     * since when. The main thread reads both, so access is atomic.
     */
    short stalled_for;
    int64_t stalled_since;
    size_t received, sent, reply_size;
    bool close_after_reply;
    struct pudica_request request; /* and the start of what follows it: `received` bytes in all */
    struct pudica_reply reply;
};

/* Answers at most one request. Returns the epoll events to wait for, or 0 to close. */
uint32_t connection_advance(struct connection *connection, struct pudica_worker *worker);

/* Milliseconds on the monotonic clock. */
int64_t connection_clock(void);

/*
 * Hangs up if the client has been in the middle of a request or a reply for too long. It is safe
 * beside connection_advance, which then sees the hang-up and returns 0.
 */
void connection_check_stall(struct connection *connection, int64_t now);

#endif
