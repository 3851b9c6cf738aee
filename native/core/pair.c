/* The scalar work on pairs. It takes a few percent of an operation; pair_ifma.S has the rest. */
#include "pair.h"

#include "montgomery.h"

#define BITS 52
#define MASK (((limb)1 << BITS) - 1)

/* From the least significant up, and on through the limbs that only fill the last slot. */
#define EACH_LIMB(f, lane)                                                                         \
    for (size_t slot = 0, lanes = (f)->lanes; slot < 8; slot += 2)                                 \
        for (size_t lane = slot; lane < lanes; lane += 8)

static limb limb_at(const limb *words, size_t n, size_t bit)
{
    size_t word = bit / 64, shift = bit % 64;
    limb low = word < n ? words[word] : 0, high = word + 1 < n ? words[word + 1] : 0;
    return (low >> shift | high << 1 << (63 - shift)) & MASK;
}

void pudica_pair_from_words(const struct pudica_pair_field *f, limb *out, const limb *for_p,
                            const limb *for_q)
{
    size_t bit = 0, n = f->n;
    EACH_LIMB(f, lane)
    {
        out[lane] = limb_at(for_p, n, bit);
        out[lane + 1] = limb_at(for_q, n, bit);
        bit += BITS;
    }
}

void pudica_pair_to_words(const struct pudica_pair_field *f, limb *out, const limb *a, size_t half)
{
    size_t bit = 0, n = f->n;
    pudica_zero(out, n);
    EACH_LIMB(f, lane)
    {
        size_t word = bit / 64, shift = bit % 64;
        if (word < n)
            out[word] |= a[lane + half] << shift;
        if (word + 1 < n)
            out[word + 1] |= a[lane + half] >> 1 >> (63 - shift);
        bit += BITS;
    }
}

void pudica_pair_power_of_two(const struct pudica_pair_field *f, limb *out, size_t exponent)
{
    EACH_LIMB(f, lane)
    {
        out[lane] = out[lane + 1] = exponent < BITS ? (limb)1 << exponent : 0;
        exponent -= BITS; /* past its limb it wraps, and stays large */
    }
}

static void scale_prime(struct pudica_pair_field *f, size_t half)
{
    const limb *prime = f->prime + half;
    limb *scaled = f->scaled + half, inverse = pudica_negated_inverse(prime[0]) & MASK;
    double_limb sum = 1;
    size_t below = 0;
    /* The sum's lowest limb is zero, and the next one overwrites it. */
    EACH_LIMB(f, lane)
    {
        sum += (double_limb)inverse * prime[lane];
        scaled[below] = (limb)sum & MASK;
        sum >>= BITS;
        below = lane;
    }
    scaled[below] = (limb)sum;
    for (size_t lane = half; lane < 8; lane += 2)
        f->inverse[lane] = inverse;
}

void pudica_pair_field_init(struct pudica_pair_field *f, const limb *p, const limb *q, size_t n)
{
    f->n = n;
    f->lanes = 8 * PUDICA_PAIR_VECTORS(n);
    pudica_pair_from_words(f, f->prime, p, q);
    scale_prime(f, 0);
    scale_prime(f, 1);
}

limb pudica_pair_add_multiple(const struct pudica_pair_field *f, limb *a, int64_t factor,
                              const limb *b)
{
    int64_t carry = 0;
    factor = (int64_t)opaque((uint64_t)factor);
    EACH_LIMB(f, lane)
    {
        carry += (int64_t)a[lane] + factor * (int64_t)b[lane];
        a[lane] = (limb)carry & MASK;
        carry >>= BITS;
    }
    return (limb)carry >> 63;
}

void pudica_pair_normalise(const struct pudica_pair_field *f, limb *a)
{
    for (size_t round = 0; round < 4; round++) {
        const limb *prime = f->prime + round % 2;
        limb negative = pudica_pair_add_multiple(f, a + round % 2, -1, prime);
        pudica_pair_add_multiple(f, a + round % 2, (int64_t)negative, prime);
    }
}

void pudica_pair_pow_public(const struct pudica_pair_field *f, limb *out, const limb *base,
                            uint64_t exponent)
{
    const limb *so_far = base;
    for (int bit = 62 - __builtin_clzll(exponent); bit >= 0; bit--, so_far = out) {
        pudica_pair_sqr(f, out, so_far);
        if (exponent >> bit & 1)
            pudica_pair_mul(f, out, out, base);
    }
}
