/* Integer types and branch-free helpers, for user space and the kernel alike. */
#ifndef PUDICA_TYPES_H
#define PUDICA_TYPES_H

#ifdef __KERNEL__
#include <linux/stddef.h>
#include <linux/types.h>
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

typedef uint64_t limb;
typedef unsigned __int128 double_limb;

/* Hides a value from the optimiser, which would otherwise turn masks back into branches. */
static inline uint64_t opaque(uint64_t value)
{
    __asm__("" : "+r"(value));
    return value;
}

/* A mask is all ones for true and zero for false. */
static inline uint64_t mask_from_bit(uint64_t bit)
{
    return opaque(0 - bit);
}

static inline uint64_t mask_zero(uint64_t value)
{
    return mask_from_bit((~value & (value - 1)) >> 63);
}

/* Both values are below 2^63. */
static inline uint64_t mask_less(uint64_t a, uint64_t b)
{
    return mask_from_bit((a - b) >> 63);
}

static inline uint64_t mask_select(uint64_t mask, uint64_t if_true, uint64_t if_false)
{
    return (if_true & mask) | (if_false & ~mask);
}

/* Whether two ranges, neither of them empty, share a byte. Either may wrap around. */
static inline bool ranges_overlap(const void *a, size_t a_size, const void *b, size_t b_size)
{
    return (uintptr_t)a - (uintptr_t)b < b_size || (uintptr_t)b - (uintptr_t)a < a_size;
}

static inline void copy_bytes(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)to)[i] = ((const uint8_t *)from)[i];
}

/* The barrier keeps the stores alive when the buffer is dead. */
static inline void fill_bytes(void *to, uint8_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)to)[i] = value;
    __asm__ volatile("" : : "r"(to) : "memory");
}

#endif
