#include "montgomery.h"

limb pudica_negated_inverse(limb odd)
{
    /* An odd number is its own inverse modulo 8, and each Newton step doubles the good bits. */
    limb inverse = odd;
    for (int i = 0; i < 5; i++)
        inverse *= 2 - odd * inverse;
    return 0 - inverse;
}

void pudica_field_init(struct pudica_field *f, const limb *prime, const limb *r_squared, size_t n,
                       bool adx)
{
    f->prime = prime;
    f->r_squared = r_squared;
    f->inverse = pudica_negated_inverse(prime[0]);
    f->n = n;
    f->adx = adx;
}

static void reduce(struct pudica_field *f, limb *out)
{
    if (f->adx)
        pudica_adx_reduce(out, f->wide, f->prime, f->n, f->inverse);
    else
        pudica_portable_reduce(out, f->wide, f->prime, f->n, f->inverse);
}

void pudica_field_product(struct pudica_field *f, const limb *a, const limb *b)
{
    if (f->adx)
        pudica_adx_product(f->wide, a, b, f->n);
    else
        pudica_portable_product(f->wide, a, b, f->n);
}

void pudica_field_mul(struct pudica_field *f, limb *out, const limb *a, const limb *b)
{
    pudica_field_product(f, a, b);
    reduce(f, out);
}

void pudica_field_sqr(struct pudica_field *f, limb *out, const limb *a)
{
    if (f->adx)
        pudica_adx_square(f->wide, a, f->n);
    else
        pudica_portable_product(f->wide, a, a, f->n);
    reduce(f, out);
}

void pudica_field_pow_public(struct pudica_field *f, limb *out, const limb *base, uint64_t exponent)
{
    pudica_copy(out, base, f->n);
    for (int bit = 62 - __builtin_clzll(exponent); bit >= 0; bit--) {
        pudica_field_sqr(f, out, out);
        if (exponent >> bit & 1)
            pudica_field_mul(f, out, out, base);
    }
}

void pudica_field_enter(struct pudica_field *f, limb *out, const limb *wide)
{
    pudica_copy(f->wide, wide, 2 * f->n);
    reduce(f, out);
    pudica_field_mul(f, out, out, f->r_squared);
    pudica_field_mul(f, out, out, f->r_squared);
}

void pudica_field_leave(struct pudica_field *f, limb *out, const limb *a)
{
    pudica_copy(f->wide, a, f->n);
    pudica_zero(f->wide + f->n, f->n);
    reduce(f, out);
    pudica_field_normalise(f, out);
}

void pudica_field_normalise(const struct pudica_field *f, limb *a)
{
    pudica_sub(a, a, f->prime, ~pudica_less(a, f->prime, f->n), f->n);
}
