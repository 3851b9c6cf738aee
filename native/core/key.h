/* A wrapped RSA key. Nothing in it is secret. targets/keys/wrapping.py writes this layout. */
#ifndef PUDICA_KEY_H
#define PUDICA_KEY_H

#include "bignum.h"
#include "hmac.h"

#define PUDICA_MAX_BYTES (2 * PUDICA_PRIME_LIMBS * 8)
#define PUDICA_KEY_VERSION 1
#define PUDICA_ALIGNED __attribute__((aligned(16)))

/* The plaintext is these numbers, each as long as a prime, and then SHA-256(d). */
enum pudica_part {
    PART_P,
    PART_Q,
    PART_DP,
    PART_DQ,
    PART_R_SQUARED_P,
    PART_R_SQUARED_Q,
    PART_QINV,
    PART_D_HASH,
};
#define PUDICA_SECRET_SIZE(prime_limbs) (PART_D_HASH * 8 * (prime_limbs) + PUDICA_HMAC_SIZE)

struct pudica_key {
    /* The associated data runs from here to the last used limb of the modulus. */
    uint32_t version;
    uint32_t bits;
    uint64_t e;
    limb modulus[2 * PUDICA_PRIME_LIMBS];
    uint8_t nonce[16]; /* 12 bytes are used */
    uint8_t tag[16];
    uint8_t sealed[PUDICA_SECRET_SIZE(PUDICA_PRIME_LIMBS)];
} PUDICA_ALIGNED;

static inline bool pudica_bits_supported(uint32_t bits)
{
    return bits >= 1024 && bits <= 8 * PUDICA_MAX_BYTES && bits % 1024 == 0;
}

#endif
