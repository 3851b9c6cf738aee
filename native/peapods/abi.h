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

/* A marked variable or listed buffer. Those of globals make up the section peapods_pieces. */
struct peapods_piece {
    uint8_t *data;
    size_t size;
    /* All zeros until the first seal. */
    struct peapods_seal {
        uint64_t nonce[2], tag[2], edge_tag[2], edges[4];
    } seal;
} __attribute__((aligned(16)));

/* These make up the section peapods_regions. */
struct peapods_region {
    int (*step)(void **frame); /* runs from the start, or the last split, to a split or an END */
    const char *where;         /* FILE:LINE */
};

struct peapods_args;

/* `frame` holds the addresses of the locals that the region uses. Returns the END's number. */
int peapods_run_v1(const struct peapods_region *region, void **frame, struct peapods_piece *locals,
                   size_t local_count, const struct peapods_args *args);

/* Called where a function without a region of its own declares a marked local. */
void peapods_require_region_v1(const char *where);

#endif
