/* What the launcher tells each end of the channel, as targets/protocol/launch.py writes it. */
#ifndef PUDICA_LINK_H
#define PUDICA_LINK_H

#include <stdint.h>

#define CHANNEL_VERSION 1
#define MAX_LANES 64
#define LINK_KEY_SIZE 32

struct link {
    uint32_t version, lanes;
    uint32_t patience; /* milliseconds that the front waits for an answer */
    int32_t fds[MAX_LANES];
};

extern struct link channel_link;

/* Fills in `channel_link`. The key that both ends share follows it in `fd`. */
void link_read(int fd);

#endif
