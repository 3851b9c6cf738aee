/*
 * The channel between the front and the key process, described in docs/micron.md. It has a lane
 * for each thread. Each direction numbers its messages, and answer n acknowledges call n.
 * Whatever deviates from that stops the process.
 */
#ifndef PUDICA_CHANNEL_H
#define PUDICA_CHANNEL_H

#include "calls.h"
#include "link.h"

enum end { FRONT, KEY_PROCESS };

/* Reads the link and its key from `fd`. */
void channel_init(int fd, enum end end);

/* These return false if the other end has closed. On a lane, one thread may send and one receive.
 */
bool channel_open(unsigned lane);
bool channel_send(unsigned lane, const void *message, size_t size);
bool channel_receive(unsigned lane, void *message, size_t size);

#endif
