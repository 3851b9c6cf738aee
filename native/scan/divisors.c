/*
 * Finds the primes of an RSA modulus, knowing only the modulus.
 *
 * For a candidate p of half the modulus's length, Hensel division gives q = n / p mod 2^k at half
 * the cost of a long division. If p divides n, that is the whole quotient, and the top bits of p
 * and q multiply to those of n. The caller confirms each hit exactly.
 */
#include <string.h>

#include "scan.h"

#define MAX_LIMBS 128 /* of a prime */

typedef unsigned __int128 wide;

enum layout { LITTLE_ENDIAN_BYTES, BIG_ENDIAN_BYTES, BIG_ENDIAN_WORDS, LAYOUTS };

struct modulus {
    uint64_t prime_size;     /* in bytes, at least 32 */
    uint64_t top;            /* n >> (16 * prime_size - 64) */
    uint64_t low[MAX_LIMBS]; /* its lowest limbs */
};

struct divisor {
    uint64_t start, layout;
};

/* Byte `i` of the number, counted from its low end. */
static inline uint8_t byte_of(const uint8_t *at, size_t size, enum layout layout, size_t i)
{
    return at[layout == LITTLE_ENDIAN_BYTES ? i
              : layout == BIG_ENDIAN_BYTES  ? size - 1 - i
                                            : (size - 1 - i) ^ 3];
}

static inline uint64_t limb_of(const uint8_t *at, size_t size, enum layout layout, size_t byte)
{
    uint64_t limb;
    memcpy(&limb, at + (layout == LITTLE_ENDIAN_BYTES ? byte : size - 8 - byte), sizeof limb);
    return layout == LITTLE_ENDIAN_BYTES ? limb
           : layout == BIG_ENDIAN_BYTES  ? __builtin_bswap64(limb)
                                         : limb << 32 | limb >> 32;
}

/* Pointers, sizes and padding make up most of memory, and are full of zero bytes. */
static bool looks_random(const uint8_t *at, size_t size)
{
    unsigned zeros = 0;
    for (size_t i = 0; i < 16; i++)
        zeros += !at[i] + !at[size - 1 - i];
    return zeros < 6;
}

static bool divides(const struct modulus *n, const uint8_t *at, enum layout layout)
{
    size_t size = n->prime_size, limbs = (size + 7) / 8;
    uint64_t p[MAX_LIMBS], q[MAX_LIMBS], top = limb_of(at, size, layout, size - 8);
    for (size_t i = 0; i + 1 < limbs; i++)
        p[i] = limb_of(at, size, layout, 8 * i);
    p[limbs - 1] = top >> 8 * (8 * limbs - size);

    uint64_t inverse = p[0] * 3 ^ 2; /* right to 5 bits */
    for (int i = 0; i < 4; i++)
        inverse *= 2 - p[0] * inverse;
    /* Column by column, choose the limb of q that makes the product's limb that of n. */
    wide column = 0;
    for (size_t k = 0; k < limbs; k++) {
        uint64_t overflow = 0;
        for (size_t i = 0; i < k; i++)
            overflow += __builtin_add_overflow(column, (wide)q[i] * p[k - i], &column);
        q[k] = (n->low[k] - (uint64_t)column) * inverse;
        overflow += __builtin_add_overflow(column, (wide)q[k] * p[0], &column);
        column = column >> 64 | (wide)overflow << 64;
    }
    uint64_t q_top = limb_of((const uint8_t *)q, size, LITTLE_ENDIAN_BYTES, size - 8);
    return n->top - (uint64_t)((wide)top * q_top >> 64) <= 3;
}

EXPORT size_t pudica_find_divisors(const uint8_t *data, size_t size, size_t own_start,
                                   size_t own_end, const struct modulus *n, struct divisor *found,
                                   size_t capacity)
{
    size_t count = 0, length = n->prime_size;
    /* The cofactor must fit the same length, which bounds a prime from below. */
    uint8_t lowest_top = n->top >> 56 ? (uint8_t)(n->top >> 56) : 1;
    for (size_t start = own_start; start < own_end && start + length <= size; start++) {
        const uint8_t *at = data + start;
#pragma GCC unroll 3
        for (enum layout layout = 0; layout < LAYOUTS; layout++) {
            if (layout == BIG_ENDIAN_WORDS && length % 4)
                continue;
            if ((byte_of(at, length, layout, 0) & 1) &
                    (byte_of(at, length, layout, length - 1) >= lowest_top) &&
                looks_random(at, length) && divides(n, at, layout) && count < capacity)
                found[count++] = (struct divisor){start, layout};
        }
    }
    return count;
}
