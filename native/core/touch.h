/*
 * Brings in the pages from `start` up to `end`. Inside a transaction a page fault or an EPT
 * violation aborts and is then forgotten, and so may the setting of an Accessed or Dirty bit.
 * Only a real access from outside cures all of these. None here shows the data in a register or
 * a flag.
 */
#ifndef PUDICA_TOUCH_H
#define PUDICA_TOUCH_H

#include "types.h"

#define PUDICA_PAGE_MASK ((uintptr_t)4095)

static inline void touch_to_read(const void *start, const void *end)
{
    for (uintptr_t at = (uintptr_t)start; at < (uintptr_t)end; at = (at | PUDICA_PAGE_MASK) + 1) {
        uint64_t zero;
        /* CMOV loads its operand even when it moves nothing. */
        __asm__ volatile("xor %k0, %k0; cmovnz (%1), %0"
                         : "=&r"(zero)
                         : "r"(at & ~PUDICA_PAGE_MASK)
                         : "cc");
    }
}

/* For memory that no other thread uses meanwhile: a byte is inverted for a moment. */
static inline void touch_to_write(void *start, void *end)
{
    for (uintptr_t at = (uintptr_t)start; at < (uintptr_t)end; at = (at | PUDICA_PAGE_MASK) + 1)
        __asm__ volatile("notb %0; notb %0" : "+m"(*(uint8_t *)at));
}

#endif
