/* One run of a region: which it is, and where its locals and listed buffers are. */
#ifndef PEAPODS_CALL_H
#define PEAPODS_CALL_H

#include "../../core/status.h"
#include "../include/peapods.h"
#include "seal.h"

struct call {
    size_t region; /* its number in the settled table */
    void **frame;
    struct peapods_seal *seals;
    size_t buffer_count;
    struct listed {
        uint8_t *data;
        size_t size;
        struct peapods_seal *seal;
    } buffers[PEAPODS_MAX_BUFFERS];
};

/* What the transactions are told, and what they answer. An attacker may write all of it. */
struct __attribute__((aligned(64))) run {
    block seed; /* for the nonces */
    struct call call;
    int result;
};

/* It has cache lines of its own, or a waiting thread would abort the transaction. */
extern struct run run __attribute__((visibility("hidden")));

/* Why a transaction refuses to go on. */
#define REFUSED_ALTERED PUDICA_TAMPERED
#define REFUSED_MISPLACED PUDICA_BAD_REQUEST
#define REFUSED_POINTER PUDICA_BAD_INPUT

/* The abort takes back all that was decrypted, without a write through a doubtful pointer. */
#define REFUSE_UNLESS(condition, reason)                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            __asm__ volatile("xabort %0; ud2" : : "i"(reason) : "memory");                         \
    } while (0)

/* The first half of taking a private copy of run.call. It leaves `call->frame` unread. */
const struct peapods_region *call_fetch(struct call *call);

/* The second half, with room for the frame. It refuses a call in which any two things overlap. */
void call_fetch_frame(struct call *call, void **frame);

/* Goes through the globals, the marked and carried locals, and the buffers. Start it at zeros. */
struct cursor {
    size_t position, seals_used;
    struct piece piece;
};

bool call_next_piece(const struct call *call, struct cursor *cursor);

#define EACH_PIECE(call, at) for (struct cursor at = {0}; call_next_piece(call, &at);)

#endif
