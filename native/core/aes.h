/* AES-128 on AES-NI. Inline assembly stands in for the intrinsics, whose headers need libc. */
#ifndef PUDICA_AES_H
#define PUDICA_AES_H

#include "types.h"

typedef uint64_t block __attribute__((vector_size(16), may_alias));

struct pudica_aes {
    block round[11];
};

#define AES_INSTRUCTION(name)                                                                      \
    static inline block name(block state, block key)                                               \
    {                                                                                              \
        __asm__(#name " %1, %0" : "+x"(state) : "x"(key));                                         \
        return state;                                                                              \
    }
AES_INSTRUCTION(aesenc)
AES_INSTRUCTION(aesenclast)
AES_INSTRUCTION(aesdec)
AES_INSTRUCTION(aesdeclast)

void pudica_aes_init(struct pudica_aes *aes, block key);

/* The schedule that AESDEC needs. */
void pudica_aes_invert(struct pudica_aes *inverse, const struct pudica_aes *aes);

block pudica_aes_encrypt(const struct pudica_aes *aes, block plain);

#endif
