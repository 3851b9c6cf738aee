/*
 * Constant-time integers: arrays of 64-bit limbs, least significant first.
 * Lengths are public, and are multiples of 8 limbs.
 */
#ifndef PUDICA_BIGNUM_H
#define PUDICA_BIGNUM_H

#include "types.h"

#define PUDICA_PRIME_LIMBS 32 /* of RSA-4096 */

/* `out` may be `a` or `b`. They return the carry or borrow; `b` counts only under `mask`. */
limb pudica_add(limb *out, const limb *a, const limb *b, limb mask, size_t n);
limb pudica_sub(limb *out, const limb *a, const limb *b, limb mask, size_t n);

/* These return masks. */
limb pudica_less(const limb *a, const limb *b, size_t n);
limb pudica_equal(const limb *a, const limb *b, size_t n);

void pudica_copy(limb *out, const limb *a, size_t n);
void pudica_zero(limb *out, size_t n);

/* Big-endian strings of 8n bytes. */
void pudica_from_bytes(limb *out, const uint8_t *bytes, size_t n);
void pudica_to_bytes(uint8_t *bytes, const limb *a, size_t n);

/* out = table[index], reading all `entries` rows of n limbs. Both are 16-byte aligned. */
void pudica_lookup(limb *out, const limb *table, size_t entries, size_t index, size_t n);

#endif
