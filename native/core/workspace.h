/* The only memory that holds plaintext secrets. It is all zeros outside a transaction. */
#ifndef PUDICA_WORKSPACE_H
#define PUDICA_WORKSPACE_H

/* The stack comes first, so that an overflow runs into the guard page below the workspace. */
#define PUDICA_STACK_SIZE 2048
#define PUDICA_WORKSPACE_SIZE 13568
/*
 * The scalar back ends write, and wipe, only this much of it. Their CPUs have 32 KiB of first-level
 * cache for the write set, where those with IFMA and RTM have 48.
 */
#define PUDICA_SCALAR_SIZE 11264
#define PUDICA_BACK_END_AT 5008

#ifndef __ASSEMBLER__
#include "job.h"
#include "montgomery.h"
#include "ocb.h"

struct pudica_workspace {
    uint8_t stack[PUDICA_STACK_SIZE];
    struct pudica_ocb cipher; /* keyed by the master key, and later by the operation's key */
    block binding;            /* digest of `bound` under the operation's key */
    /* Private copies of what the caller gave, so that checks and uses see the same values. */
    struct {
        block key_tag;
        block back_end;
        struct pudica_order order;
    } bound;
    limb secret[PUDICA_SECRET_SIZE(PUDICA_PRIME_LIMBS) / 8] PUDICA_ALIGNED;
    size_t n; /* limbs in a prime */
    uint64_t e;
    uint32_t back_end;
    limb state[PUDICA_STATE_LIMBS] PUDICA_PAIR_ALIGNED;
    union {
        limb table[PUDICA_TABLE_LIMBS] PUDICA_PAIR_ALIGNED;
        /* A scalar table is shorter, and leaves room for the rest. */
        struct {
            limb scalar_table[16 * PUDICA_PRIME_LIMBS];
            limb scratch[PUDICA_PRIME_LIMBS];
            struct pudica_field field;
        };
    };
    limb pair_scratch[PUDICA_PAIR_LANES];
    struct pudica_pair_field pairs;
} __attribute__((aligned(128)));

_Static_assert(sizeof(struct pudica_workspace) == PUDICA_WORKSPACE_SIZE,
               "the wipe must cover the workspace");
_Static_assert(offsetof(struct pudica_workspace, field) + sizeof(struct pudica_field) <=
                   PUDICA_SCALAR_SIZE,
               "the shorter wipe must cover what the scalar back ends use");
_Static_assert(offsetof(struct pudica_workspace, back_end) == PUDICA_BACK_END_AT &&
                   PUDICA_IFMA == 2,
               "the wipe must find the back end");

static inline const limb *pudica_part(const struct pudica_workspace *w, enum pudica_part part)
{
    return w->secret + part * w->n;
}

#endif
#endif
