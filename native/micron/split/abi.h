/* What the pass, the link step and the runtime of a split program agree on. */
#ifndef PUDICA_MICRON_ABI_H
#define PUDICA_MICRON_ABI_H

#include <stdint.h>

#define MICRON_MAX_BUFFERS 32

enum micron_flow { MICRON_FLOWS_IN = 1, MICRON_FLOWS_OUT = 2 };

/*
 * A frame has a call's result, and then its arguments. This describes one that is a pointer.
 * Every field is a word, so that the pass needs no rules of layout.
 */
struct micron_buffer {
    uint64_t flow, offset;
    uint64_t (*measure)(const void *frame); /* null for a string */
};

/* The pass makes one for each marked function. */
struct micron_entry {
    const char *name;
    void (*invoke)(void *frame);
    uint64_t result_size, frame_size, buffer_count;
    const struct micron_buffer *buffers;
};

/* What a marked function becomes. It runs the function where it belongs. */
void micron_call_v1(const struct micron_entry *entry, void *frame);

/* A side is the main process, which has the number 0, or a micron. A set has a bit for each. */
#define MICRON_SIDES 17

/*
 * What only the whole program shows. targets/compiler/microns/plan.py writes it into the linked
 * executable. Offsets count from the plan's own address.
 */
struct micron_plan {
    uint32_t side_count, gate_count, span_count;
    uint32_t stack_size, accepts_weak_storage, unused;
    struct micron_side {
        char name[32];
        uint32_t classes; /* of system calls, beyond those of every micron */
        uint32_t reaches; /* the other sides that a call from it can lead to */
        uint32_t forks, unused;
    } sides[MICRON_SIDES];
    /* The entries, in the order of their addresses. A call names one by its number here. */
    struct micron_gate {
        int64_t offset;
        uint32_t side, callers;
    } gates[1024];
    /* Globals that some sides have no use for. */
    struct micron_span {
        int64_t offset;
        uint64_t size;
        uint32_t users, is_wiped;
    } spans[256];
};

#endif
