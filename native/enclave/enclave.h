/* What the compartment's code has of the world outside it. */
#ifndef PUDICA_ENCLAVE_H
#define PUDICA_ENCLAVE_H

#include "abi.h"
#include "aes.h"

#define OPEN __attribute__((section(".bss.open"), aligned(128)))
#define TEXT(number) #number
#define OWN(operation) ".byte 0xf4, " TEXT(operation) ", 0; "

typedef uint64_t library_function(uint64_t argument);
__attribute__((visibility("hidden"))) library_function library_receive, library_send, library_fork,
    library_nothing;

/* Leaves the compartment for the call. */
uint64_t call_library(library_function *function, uint64_t argument);

/* Faults again and again, at its first instruction. */
__attribute__((visibility("hidden"))) _Noreturn void fault_site(void);

/* Both copy whole words, so each side has room up to the next multiple of 8 bytes. */
static inline void copy_in(void *to, const void *open, size_t size)
{
    for (size_t at = 0; at < size; at += 8)
        __asm__ volatile(PLAIN "mov (%1), %%rax; mov %%rax, (%0)"
                         :
                         : "r"((uint8_t *)to + at), "r"((const uint8_t *)open + at)
                         : "rax", "memory");
}

static inline void copy_out(void *open, const void *from, size_t size)
{
    for (size_t at = 0; at < size; at += 8)
        __asm__ volatile("mov (%1), %%rax; " PLAIN "mov %%rax, (%0)"
                         :
                         : "r"((uint8_t *)open + at), "r"((const uint8_t *)from + at)
                         : "rax", "memory");
}

/* From the processor, as the system must not choose them. */
static inline block random_block(void)
{
    block bits;
    __asm__ volatile(OWN(OP_XRANDOM) "movdqa %%xmm15, %0" : "=x"(bits) : : "xmm15");
    return bits;
}

#endif
