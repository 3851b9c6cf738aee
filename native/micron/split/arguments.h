/*
 * How a call lies in a message: the header, the frame, each buffer's size, the buffers that go
 * back, and the others. The answer is the same message without those others.
 */
#ifndef PUDICA_ARGUMENTS_H
#define PUDICA_ARGUMENTS_H

#include "lanes.h"

struct layout {
    uint64_t sizes[MICRON_MAX_BUFFERS];
    uint32_t offsets[MICRON_MAX_BUFFERS];
    uint32_t answer_size, call_size;
};

/* In the caller. The layout goes from the first to the second. */
void pack_call(const struct micron_entry *entry, const void *frame, struct layout *layout,
               struct message *call);
void unpack_answer(const struct micron_entry *entry, void *frame, const struct layout *layout,
                   const struct message *answer);

/* In the callee. The first checks every size, and returns the frame. */
void *unpack_call(const struct micron_entry *entry, struct layout *layout, struct message *call);
void turn_into_answer(const struct micron_entry *entry, const struct layout *layout,
                      struct message *call);

#endif
