/*
 * What the pass emits and the runtime reads. targets/compiler/ reads it too.
 * Objects outlive compilers, so a change here needs a new suffix on the functions' names.
 */
#ifndef PEAPODS_ABI_H
#define PEAPODS_ABI_H

#include <stddef.h>
#include <stdint.h>

/* The OCB code takes less than 16 KiB, and a transaction has only the L1 cache to write in. */
#define PEAPODS_MAX_SIZE 16368

/* A step's result at a split. At an END, the result is that END's number. */
#define PEAPODS_SPLIT (-1)

/* All zeros until its data is first sealed. */
struct peapods_seal {
    uint64_t nonce[2], tag[2], edge_tag[2], edges[4];
} __attribute__((aligned(16)));

/* A marked global or listed buffer. Those of globals make up the section peapods_pieces. */
struct peapods_piece {
    uint8_t *data;
    size_t size;
    struct peapods_seal seal;
};

enum peapods_kind {
    PEAPODS_MARKED,
    PEAPODS_CARRIED, /* the record of the unmarked locals that cross a split */
    PEAPODS_SHARED,  /* public, and used in place; it may hold a listed buffer */
    PEAPODS_COPIED,  /* public, and copied to and from the wiped stack */
};

/* What is known at compile time of one local in a region's frame. It is in read-only memory. */
struct peapods_slot {
    size_t size, kind;
    const void *function;            /* only tells one function's locals from another's */
    void (*initialise)(void *local); /* from all zeros; may be NULL */
};

/* These make up the section peapods_regions. */
struct peapods_region {
    int (*step)(void **frame); /* runs from the start, or the last split, to a split or an END */
    const char *where;         /* FILE:LINE */
    const struct peapods_slot *slots;
    size_t slot_count;
};

struct peapods_args;

/*
 * `frame` has the address of each slot's local, and `seals` a seal for each marked or carried one,
 * in the same order. Returns the END's number.
 */
int peapods_run_v2(const struct peapods_region *region, void **frame, struct peapods_seal *seals,
                   const struct peapods_args *args);

/* Called where a function without a region of its own declares a marked local. */
void peapods_require_region_v1(const char *where);

#endif
