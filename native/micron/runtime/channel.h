/*
 * One lane of the channel between two processes, described in docs/micron.md. Each direction
 * numbers its messages. Whatever deviates stops the process.
 */
#ifndef PUDICA_CHANNEL_H
#define PUDICA_CHANNEL_H

#include "ocb.h"

#define CHANNEL_VERSION 2
#define LINK_KEY_SIZE 32
#define TAG_SIZE sizeof(block)
#define MAX_MESSAGE (16 * 1024 - TAG_SIZE)

enum end { CALLER, CALLEE };

/* A lane's keys. They may lie behind CHANNEL_GUARD. */
struct channel {
    struct stream {
        struct pudica_ocb cipher;
        uint64_t sequence; /* the next message's nonce. It is never sent, so it cannot be chosen. */
    } out, in;
};

/*
 * Agrees on keys for this session. The first message each way then proves that its sender has the
 * link's key. All three functions return zero if the other end has closed.
 */
bool channel_open(struct channel *channel, int fd, const uint8_t *link_key, unsigned lane,
                  enum end end);

/*
 * A message has whole, aligned blocks, and is sealed and opened in place. TAG_SIZE bytes after it
 * are overwritten too. One thread may send while another receives.
 */
bool channel_send(struct channel *channel, int fd, void *message, size_t size);

/* Returns the message's size. */
size_t channel_receive(struct channel *channel, int fd, void *message, size_t room, bool is_due);

/* Replaces a link's key by one that follows from it and the nonce. */
void channel_renew(uint8_t link_key[LINK_KEY_SIZE], const uint8_t nonce[LINK_KEY_SIZE]);

#endif
