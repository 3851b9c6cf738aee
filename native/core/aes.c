#include "aes.h"

static block next_round_key(block key, uint64_t constant)
{
    /* With RotWord(last word) in all four columns ShiftRows does nothing, which leaves SubWord. */
    block word = key, rotate = {0x0c0f0e0d0c0f0e0d, 0x0c0f0e0d0c0f0e0d};
    __asm__("pshufb %1, %0" : "+x"(word) : "x"(rotate));
    constant |= constant << 32;
    word = aesenclast(word, (block){constant, constant});
    for (int i = 0; i < 4; i++) {
        word ^= key;
        __asm__("pslldq $4, %0" : "+x"(key));
    }
    return word;
}

void pudica_aes_init(struct pudica_aes *aes, block key)
{
    static const uint8_t constants[10] = {1, 2, 4, 8, 16, 32, 64, 128, 0x1b, 0x36};
    aes->round[0] = key;
    for (int i = 0; i < 10; i++)
        aes->round[i + 1] = key = next_round_key(key, constants[i]);
}

void pudica_aes_invert(struct pudica_aes *inverse, const struct pudica_aes *aes)
{
    inverse->round[0] = aes->round[10];
    for (int i = 1; i < 10; i++)
        __asm__("aesimc %1, %0" : "=x"(inverse->round[i]) : "x"(aes->round[10 - i]));
    inverse->round[10] = aes->round[0];
}

block pudica_aes_encrypt(const struct pudica_aes *aes, block plain)
{
    block state = plain ^ aes->round[0];
    for (int i = 1; i < 10; i++)
        state = aesenc(state, aes->round[i]);
    return aesenclast(state, aes->round[10]);
}
