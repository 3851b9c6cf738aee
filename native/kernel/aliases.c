/* The kernel maps each page of a workspace twice, so addresses that differ can still alias it. */
#include <linux/mm.h>

#include "../core/step.h"

/* Whether the two bytes are one. Nothing else runs meanwhile, so flipping one shows it. */
static bool is_same_byte(uint8_t *own, const uint8_t *other)
{
    uint8_t changed;
    /* In one piece, as `own` may be on the stack. */
    __asm__ volatile("movb (%2), %0; notb (%1); xorb (%2), %0; notb (%1)"
                     : "=&q"(changed)
                     : "r"(own), "r"(other)
                     : "memory", "cc");
    return changed;
}

/* The master key is in no memory. */
bool pudica_host_is_public(struct pudica_workspace *w, const void *start, size_t size)
{
    uintptr_t first = (uintptr_t)start & PAGE_MASK, span = (uintptr_t)start + size - first;
    for (size_t at = 0; at < sizeof *w; at += PAGE_SIZE - offset_in_page((uint8_t *)w + at)) {
        uint8_t *own = (uint8_t *)w + at;
        for (uintptr_t page = 0; page < span; page += PAGE_SIZE)
            if (is_same_byte(own, (const uint8_t *)(first + page + offset_in_page(own))))
                return false;
    }
    return true;
}
