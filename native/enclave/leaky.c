/*
 * The controls of `page-trace` and `ciphertext-watch`. Both spell each window of the exponent out
 * bit by bit, as a square-and-multiply loop or a ladder would, before the core looks it up.
 */
#include "bignum.h"

#define ON_A_PAGE_OF_ITS_OWN __attribute__((noinline, aligned(4096)))

#ifdef PUDICA_LAB_BRANCHING
/* A branch on the bit, to one of two pages. In C, other code could follow on the second. */
__attribute__((visibility("hidden"))) size_t append_zero(size_t bits), append_one(size_t bits);
__asm__(".pushsection .text.append, \"ax\"; .p2align 12\n"
        "append_zero: lea (%rdi,%rdi), %rax; ret; .p2align 12\n"
        "append_one: lea 1(%rdi,%rdi), %rax; ret; .p2align 12\n"
        ".popsection");

ON_A_PAGE_OF_ITS_OWN static size_t append(size_t bits, size_t bit)
{
    return bit ? append_one(bits) : append_zero(bits);
}
#else
/* Constant in time and addresses, but the bit's mask passes through memory, as in CipherLeaks. */
static volatile struct {
    limb value;
} __attribute__((aligned(128))) mask;

ON_A_PAGE_OF_ITS_OWN static size_t append(size_t bits, size_t bit)
{
    mask.value = mask_from_bit(bit);
    return mask_select(mask.value, 2 * bits + 1, 2 * bits);
}
#endif

__typeof__(pudica_lookup) __real_pudica_lookup;

ON_A_PAGE_OF_ITS_OWN void __wrap_pudica_lookup(limb *out, const limb *table, size_t entries,
                                               size_t index, size_t n)
{
    size_t bits = 0;
    for (int place = __builtin_ctzll(entries) - 1; place >= 0; place--)
        bits = append(bits, index >> place & 1);
    __real_pudica_lookup(out, table, entries, bits, n);
}
