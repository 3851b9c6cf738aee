/* The copy in which a lab build trusts a heartbeat's length. */
#ifndef PUDICA_OVER_READ_H
#define PUDICA_OVER_READ_H

#include <string.h>

/* The model of protection keys puts a breakpoint on the NOP, and checks the range in RSI and RDX.
 */
__attribute__((noinline)) static void over_read(void *to, const void *from, size_t size)
{
    __asm__ volatile("pudica_over_read: nop" : : "S"(from), "d"(size) : "memory");
    memmove(to, from, size);
}

#endif
