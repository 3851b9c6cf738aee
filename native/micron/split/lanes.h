/*
 * A thread has a lane to each micron that it calls, and a thread of its own at the other end. Only
 * one of the two runs at a time, so a call back uses the same lane.
 */
#ifndef PUDICA_LANES_H
#define PUDICA_LANES_H

#include <pthread.h>

#include "family.h"

#define ALIGNMENT 64       /* of a message, and of each buffer in it */
#define SHORT_MESSAGE 1024 /* needs no allocation, and is the first part of a longer one */
#define MAX_CALL (256u << 20)

enum kind { CALL = 1, ANSWER, STILL_WORKING, COPY_YOURSELF, EXIT };

struct header {
    uint32_t kind, size; /* of the whole message: a multiple of 16 */
    uint32_t gate;
    int32_t number; /* errno, or an exit status */
};

struct message {
    struct header *header; /* the message's first bytes */
    size_t size;
    _Alignas(ALIGNMENT) uint8_t room[SHORT_MESSAGE + ALIGNMENT];
};

struct lane {
    struct channel channel;
    struct lane *next; /* of this process */
    int fd;
    unsigned peer;
    unsigned unanswered; /* calls that have come in on it */
    pthread_mutex_t sending;
    bool has_turn;   /* the peer is waiting for this end. Under `sending`. */
    bool was_silent; /* since the last look. Likewise. */
};

/* Starts a message of zeros. */
void message_begin(struct message *message, enum kind kind, size_t size);
void message_wipe(struct message *message);

/* Returns the calling thread's lane to a micron, which it opens if need be. */
struct lane *lane_to(unsigned side);

/* Takes a lane that has arrived at a door. NULL if the door has closed. */
struct lane *lane_accept(unsigned side);

/* Makes it the calling thread's, until that ends. False if the caller is gone already. */
bool lane_adopt(struct lane *lane);

/* The lane whose calls this thread serves, if any. */
struct lane *lane_served(void);

/* These return false if the other end has closed. Sending wipes the message. */
bool lane_send(struct lane *lane, struct message *message);
bool lane_receive(struct lane *lane, struct message *message, bool is_due);

/* Tells whoever has long been waiting for this process that its call was not lost. */
void lanes_reassure(void);

/* Around a fork. The child has no use for any lane. */
void lanes_hold(void);
void lanes_release(void);
void lanes_forget(void);

void lanes_init(void);

#endif
