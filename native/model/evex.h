/*
 * The AVX-512 instructions that the model knows: ten, on all 512 bits of ZMM16-31, with no mask and
 * no embedded broadcast. An address is a register or RIP, plus a displacement.
 */
#ifndef PUDICA_EVEX_H
#define PUDICA_EVEX_H

#include <stddef.h>
#include <stdint.h>

#define EVEX_PREFIX 0x62
#define EVEX_SHORTEST 6 /* bytes: up to ModRM */
#define EVEX_LONGEST 12
#define EVEX_REGISTERS 16

enum evex_operation {
    VPMADD52LUQ,
    VPMADD52HUQ,
    VPANDQ,
    VPADDQ,
    VPXORQ,
    VALIGNQ,
    VSHUFI64X2,
    VPSRLVQ,
    VBROADCASTI32X4,
    VMOVDQA64,
    VMOVDQA64_STORE,
};

/* A base is a general register, by its number in the encoding, or this. */
enum { BASE_RIP = 16, BASES };

/*
 * target = operation(first, second). Registers count from ZMM16. If `size` is not zero, memory
 * takes the place of `second`; a store writes `target` there.
 */
struct evex_instruction {
    int64_t displacement; /* for RIP, from the instruction's first byte */
    uint8_t operation, target, first, second, base, size, immediate, length;
};

enum evex_decoding { EVEX_KNOWN, EVEX_REFUSED, EVEX_CUT_SHORT };

/* Decodes the instruction at `code`, and reads no more than `size` bytes. */
enum evex_decoding pudica_evex_decode(const uint8_t *code, size_t size,
                                      struct evex_instruction *out);

#endif
