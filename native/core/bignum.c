#include "bignum.h"

typedef uint32_t lanes __attribute__((vector_size(16), may_alias));
typedef uint64_t unaligned_limb __attribute__((aligned(1), may_alias));

limb pudica_add(limb *out, const limb *a, const limb *b, limb mask, size_t n)
{
    limb carry = 0;
    for (size_t i = 0; i < n; i++) {
        double_limb sum = (double_limb)a[i] + (b[i] & mask) + carry;
        out[i] = (limb)sum;
        carry = (limb)(sum >> 64);
    }
    return carry;
}

limb pudica_sub(limb *out, const limb *a, const limb *b, limb mask, size_t n)
{
    limb borrow = 0;
    for (size_t i = 0; i < n; i++) {
        double_limb difference = (double_limb)a[i] - (b[i] & mask) - borrow;
        out[i] = (limb)difference;
        borrow = (limb)(difference >> 64) & 1;
    }
    return borrow;
}

limb pudica_less(const limb *a, const limb *b, size_t n)
{
    limb borrow = 0;
    for (size_t i = 0; i < n; i++)
        borrow = (limb)(((double_limb)a[i] - b[i] - borrow) >> 64) & 1;
    return mask_from_bit(borrow);
}

limb pudica_equal(const limb *a, const limb *b, size_t n)
{
    limb difference = 0;
    for (size_t i = 0; i < n; i++)
        difference |= a[i] ^ b[i];
    return mask_zero(difference);
}

void pudica_copy(limb *out, const limb *a, size_t n)
{
    for (size_t i = 0; i < n; i++)
        out[i] = a[i];
}

void pudica_zero(limb *out, size_t n)
{
    for (size_t i = 0; i < n; i++)
        out[i] = 0;
}

void pudica_from_bytes(limb *out, const uint8_t *bytes, size_t n)
{
    for (size_t i = 0; i < n; i++)
        out[i] = __builtin_bswap64(*(const unaligned_limb *)(bytes + 8 * (n - 1 - i)));
}

void pudica_to_bytes(uint8_t *bytes, const limb *a, size_t n)
{
    for (size_t i = 0; i < n; i++)
        *(unaligned_limb *)(bytes + 8 * (n - 1 - i)) = __builtin_bswap64(a[i]);
}

void pudica_lookup(limb *out, const limb *table, size_t entries, size_t index, size_t n)
{
    const lanes wanted = (lanes){0} + (uint32_t)index;
    for (size_t column = 0; column < n; column += 8) {
        lanes a = {0}, b = {0}, c = {0}, d = {0}, current = {0};
        for (size_t entry = 0; entry < entries; entry++, current += 1) {
            const lanes *row = (const lanes *)(table + entry * n + column);
            lanes mask = (lanes)(current == wanted);
            __asm__("" : "+x"(mask), "+x"(current));
            a |= row[0] & mask;
            b |= row[1] & mask;
            c |= row[2] & mask;
            d |= row[3] & mask;
        }
        lanes *result = (lanes *)(out + column);
        result[0] = a;
        result[1] = b;
        result[2] = c;
        result[3] = d;
    }
}
