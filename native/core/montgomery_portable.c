/* Schoolbook multiplication and reduction, for CPUs without MULX and ADX. */
#include "montgomery.h"

/* sum += a * factor; returns the limb that overflows. */
static limb add_product(limb *sum, const limb *a, limb factor, size_t n)
{
    limb carry = 0;
    for (size_t i = 0; i < n; i++) {
        double_limb total = (double_limb)a[i] * factor + sum[i] + carry;
        sum[i] = (limb)total;
        carry = (limb)(total >> 64);
    }
    return carry;
}

void pudica_portable_product(limb *wide, const limb *a, const limb *b, size_t n)
{
    pudica_zero(wide, n);
    for (size_t i = 0; i < n; i++)
        wide[n + i] = add_product(wide + i, a, b[i], n);
}

void pudica_portable_reduce(limb *out, limb *wide, const limb *prime, size_t n, limb inverse)
{
    /* Each pass zeroes one low limb, which then stores that pass's overflow. */
    for (size_t i = 0; i < n; i++)
        wide[i] = add_product(wide + i, prime, wide[i] * inverse, n);
    limb carry = pudica_add(out, wide + n, wide, ~(limb)0, n);
    pudica_sub(out, out, prime, mask_from_bit(carry), n);
}
