/* Regions run on one stack, which is all zeros between transactions. */
#ifndef PEAPODS_STACK_H
#define PEAPODS_STACK_H

#include <stdbool.h>
#include <stdint.h>

#define PEAPODS_GUARD_SIZE (1 << 20)

struct call;

/* At an address that is fixed in the code. A program without regions has none. */
extern struct __attribute__((aligned(4096))) peapods_stack {
    uint8_t guard[PEAPODS_GUARD_SIZE];
    uint8_t frames[PEAPODS_STACK_SIZE - 16];
    const struct call *call; /* the one under way, once it has been checked */
} peapods_stack __attribute__((weak, visibility("hidden")));

static inline bool in_region(void)
{
    uintptr_t here;
    __asm__("mov %%rsp, %0" : "=r"(here));
    return here - (uintptr_t)&peapods_stack - PEAPODS_GUARD_SIZE < PEAPODS_STACK_SIZE;
}

#endif
