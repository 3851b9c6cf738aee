/* The lanes between the front and the key process: one for each thread of that process. */
#ifndef PUDICA_LINK_H
#define PUDICA_LINK_H

#include "calls.h"
#include "channel.h"

#define LINK_VERSION 1
#define MAX_LANES 64
#define WEAK_STORAGE_REMEDY "pass --accept-weak-storage"

/* What the launcher tells each end, as targets/protocol/launch.py writes it. */
struct link {
    uint32_t version, lanes;
    uint32_t patience; /* milliseconds that the front waits for an answer */
    int32_t fds[MAX_LANES];
};

extern struct link channel_link;

/* Sets secret memory up, and reads `channel_link` and then the key that both ends share. */
void link_init(int fd, enum end end, bool accept_weak_storage);

/* These return false if the other end has closed. Each message is a call or an answer. */
bool link_open(unsigned lane);
bool link_send(unsigned lane, const void *message, size_t size);
bool link_receive(unsigned lane, void *message, size_t size);

#endif
