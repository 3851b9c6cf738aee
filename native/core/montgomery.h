/*
 * Arithmetic modulo a prime of n limbs whose top bit is set, with R = 2^(64n).
 * Values are kept below R, not below the prime. As R < 2p, one subtraction normalises them.
 */
#ifndef PUDICA_MONTGOMERY_H
#define PUDICA_MONTGOMERY_H

#include "bignum.h"

struct pudica_field {
    const limb *prime;
    const limb *r_squared; /* R^2 mod prime */
    limb inverse;          /* -1/prime mod 2^64 */
    size_t n;
    bool adx;
    limb wide[2 * PUDICA_PRIME_LIMBS];
};

/* -1/odd mod 2^64. */
limb pudica_negated_inverse(limb odd);

void pudica_field_init(struct pudica_field *f, const limb *prime, const limb *r_squared, size_t n,
                       bool adx);

/* f->wide = a * b, as plain integers. */
void pudica_field_product(struct pudica_field *f, const limb *a, const limb *b);

/* out = a * b / R and out = a * a / R. `out` may be an operand. */
void pudica_field_mul(struct pudica_field *f, limb *out, const limb *a, const limb *b);
void pudica_field_sqr(struct pudica_field *f, limb *out, const limb *a);

/* out = base^exponent in Montgomery form, for a public exponent above 0. They do not overlap. */
void pudica_field_pow_public(struct pudica_field *f, limb *out, const limb *base,
                             uint64_t exponent);

/* out = wide * R, for any `wide` of 2n limbs. */
void pudica_field_enter(struct pudica_field *f, limb *out, const limb *wide);

/* out = a / R, below the prime. */
void pudica_field_leave(struct pudica_field *f, limb *out, const limb *a);

void pudica_field_normalise(const struct pudica_field *f, limb *a);

/*
 * The two scalar back ends. `wide` has 2n limbs and overlaps nothing.
 * `reduce` sets out = wide / R, below R, and destroys `wide`.
 */
void pudica_portable_product(limb *wide, const limb *a, const limb *b, size_t n);
void pudica_portable_reduce(limb *out, limb *wide, const limb *prime, size_t n, limb inverse);
void pudica_adx_product(limb *wide, const limb *a, const limb *b, size_t n);
void pudica_adx_square(limb *wide, const limb *a, size_t n);
void pudica_adx_reduce(limb *out, limb *wide, const limb *prime, size_t n, limb inverse);

#endif
