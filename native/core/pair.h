/*
 * Arithmetic modulo both primes at once, on AVX-512 IFMA.
 *
 * A pair is one number modulo p and one modulo q, in limbs of 52 bits. It fills V vectors of eight
 * lanes, and is 64-byte aligned. A slot, two lanes, holds the same limb of both numbers. Limb i is
 * in vector i % V, slot i / V; so dropping the lowest limb renames the vectors and shifts only one.
 *
 * With L limbs, R = 2^(52 L), which is at least 256 times a prime m. A product is below
 * a * b / R + 2m, so values stay below 3m without any subtraction.
 */
#ifndef PUDICA_PAIR_H
#define PUDICA_PAIR_H

#define PUDICA_PAIR_LANES 80 /* of RSA-4096 */

/* For a prime of n 64-bit words. */
#define PUDICA_PAIR_LIMBS(n) ((64 * (n) + 51) / 52)
#define PUDICA_PAIR_VECTORS(n) ((PUDICA_PAIR_LIMBS(n) + 3) / 4)

/* Bits of exponent for each multiplication: the most that keep the table within 5 KiB. */
#define PUDICA_PAIR_WINDOW(n) (4 - (n) / 24)

/* Offsets in the field, for the kernels. */
#define PUDICA_PAIR_SCALED (8 * PUDICA_PAIR_LANES)
#define PUDICA_PAIR_INVERSE (16 * PUDICA_PAIR_LANES)
#define PUDICA_PAIR_N (PUDICA_PAIR_INVERSE + 64)

#ifndef __ASSEMBLER__
#include "bignum.h"

#define PUDICA_PAIR_ALIGNED __attribute__((aligned(64)))

struct pudica_pair_field {
    limb prime[PUDICA_PAIR_LANES];
    limb scaled[PUDICA_PAIR_LANES]; /* (prime * inverse + 1) / 2^52 */
    limb inverse[8];                /* -1/prime mod 2^52, in every slot */
    size_t n;                       /* 64-bit words in a prime: 8, 16, 24 or 32 */
    size_t lanes;                   /* in a pair */
} PUDICA_PAIR_ALIGNED;

_Static_assert(offsetof(struct pudica_pair_field, scaled) == PUDICA_PAIR_SCALED &&
                   offsetof(struct pudica_pair_field, inverse) == PUDICA_PAIR_INVERSE &&
                   offsetof(struct pudica_pair_field, n) == PUDICA_PAIR_N,
               "the kernels must find the field's members");

/* Each prime has n words, and its top bit set. */
void pudica_pair_field_init(struct pudica_pair_field *f, const limb *p, const limb *q, size_t n);

/* Between pairs and numbers of n words. `half` is 0 for p and 1 for q; that number must fit. */
void pudica_pair_from_words(const struct pudica_pair_field *f, limb *out, const limb *for_p,
                            const limb *for_q);
void pudica_pair_to_words(const struct pudica_pair_field *f, limb *out, const limb *a, size_t half);

/* Both numbers become 2^exponent, which is below R. */
void pudica_pair_power_of_two(const struct pudica_pair_field *f, limb *out, size_t exponent);

/*
 * a += factor * b, for a factor from -2 to 2. Here `a` and `b` are single numbers: a pair plus its
 * half. Returns 1 if the sum is negative, and 0 if not.
 */
limb pudica_pair_add_multiple(const struct pudica_pair_field *f, limb *a, int64_t factor,
                              const limb *b);

/* From below three times the prime to below the prime. */
void pudica_pair_normalise(const struct pudica_pair_field *f, limb *a);

/* All that follows leaves secrets in ZMM16 to ZMM31, until pudica_pair_wipe_registers. */

/* out = a * b / R and out = a * a / R, for operands below 8m. `out` may be an operand. */
void pudica_pair_mul(const struct pudica_pair_field *f, limb *out, const limb *a, const limb *b);
void pudica_pair_sqr(const struct pudica_pair_field *f, limb *out, const limb *a);

/* out = base^exponent in Montgomery form, for a public exponent above 1. They do not overlap. */
void pudica_pair_pow_public(const struct pudica_pair_field *f, limb *out, const limb *base,
                            uint64_t exponent);

/* Takes each number from an entry of its own, reading all. `chosen` is 1 << entry, for each. */
void pudica_pair_lookup(const struct pudica_pair_field *f, limb *out, const limb *table,
                        const uint64_t chosen[2]);

void pudica_pair_wipe_registers(void);

#endif
#endif
