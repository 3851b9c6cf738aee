/*
 * One private-key operation, as the world outside a transaction sees it.
 * An attacker may read and write all of it: it holds only public values and ciphertext.
 */
#ifndef PUDICA_JOB_H
#define PUDICA_JOB_H

#include "back_end.h"
#include "key.h"
#include "pair.h"
#include "status.h"

#define PUDICA_MAX_SPLITS 1024
#define PUDICA_NO_RESULT (~(uint64_t)0)
#define PUDICA_TABLE_LIMBS 640
#define PUDICA_STATE_LIMBS (2 * PUDICA_PAIR_LANES)

enum pudica_mode {
    PUDICA_MODE_RAW,
    PUDICA_MODE_PKCS1_DECRYPT,
    PUDICA_MODE_CHECK_KEY, /* unwrap the key and nothing else; always one step */
};

struct pudica_order {
    uint32_t mode;
    uint32_t splits;  /* transactions, 1 to PUDICA_MAX_SPLITS */
    uint64_t padding; /* zero */
    uint8_t seed[16]; /* fresh random bytes */
    uint8_t input[PUDICA_MAX_BYTES];
} PUDICA_ALIGNED;

/* What one step leaves for the next. */
struct pudica_sealed {
    uint8_t operation[16];
    uint8_t state_tag[16], table_tag[16];
    limb state[PUDICA_STATE_LIMBS], table[PUDICA_TABLE_LIMBS];
} PUDICA_ALIGNED;

struct pudica_job {
    const struct pudica_key *key;
    uint32_t back_end; /* one that the CPU can run */
    uint32_t step;     /* the caller counts from 0 to splits - 1 */
    struct pudica_order order;
    struct pudica_sealed sealed;
    /* The last step fills as many bytes as the modulus has; the final `result_size` count. */
    uint8_t output[PUDICA_MAX_BYTES];
    uint64_t result_size;
};

#endif
