/* Regions run on one stack of PEAPODS_STACK_SIZE bytes, which is all zeros between transactions. */
#ifndef PEAPODS_STACK_H
#define PEAPODS_STACK_H

#include <stdbool.h>
#include <stdint.h>

/* Its lowest address. NULL in a program without regions. */
extern uint8_t *peapods_stack;

static inline bool in_region(void)
{
    uintptr_t here;
    __asm__("mov %%rsp, %0" : "=r"(here));
    return here - (uintptr_t)peapods_stack < PEAPODS_STACK_SIZE;
}

#endif
