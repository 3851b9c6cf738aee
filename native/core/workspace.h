/* The only memory that holds plaintext secrets. It is all zeros outside a transaction. */
#ifndef PUDICA_WORKSPACE_H
#define PUDICA_WORKSPACE_H

/* The stack comes first, so that an overflow runs into the guard page below the workspace. */
#define PUDICA_STACK_SIZE 2048
#define PUDICA_WORKSPACE_SIZE 13568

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
    size_t n; /* limbs in a prime */
    uint64_t e;
    uint32_t back_end;
    limb secret[PUDICA_SECRET_SIZE(PUDICA_PRIME_LIMBS) / 8] PUDICA_ALIGNED;
    limb state[PUDICA_STATE_LIMBS] PUDICA_PAIR_ALIGNED;
    limb table[PUDICA_TABLE_LIMBS] PUDICA_PAIR_ALIGNED;
    limb scratch[PUDICA_PAIR_LANES] PUDICA_PAIR_ALIGNED;
    union {
        struct pudica_field field;      /* of the scalar back ends */
        struct pudica_pair_field pairs; /* of the IFMA back end */
    };
} __attribute__((aligned(128)));

_Static_assert(sizeof(struct pudica_workspace) == PUDICA_WORKSPACE_SIZE,
               "the wipe must cover the workspace");

static inline const limb *pudica_part(const struct pudica_workspace *w, enum pudica_part part)
{
    return w->secret + part * w->n;
}

#endif
#endif
