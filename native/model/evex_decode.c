/*
 * Decodes the forms in evex.h, and refuses all others. After the byte 62 come three more, in which
 * R, X, B, R', vvvv and V' are inverted; then the opcode, ModRM, SIB, displacement and immediate.
 *
 *     R X B R' 0 m m m      W v v v v 1 p p      z L' L b V' a a a
 */
#include <stdbool.h>
#include <string.h>

#include "evex.h"
#include "hooks.h"

enum { MAP_0F = 1, MAP_0F38, MAP_0F3A }; /* every opcode of the last has an immediate */
enum { NO_INDEX = 4, HAS_SIB = 4, NO_BASE = 5, IS_REGISTER = 3 };

static const struct form {
    uint8_t map, w, opcode, has_first, size;
} forms[] = {
    [VPMADD52LUQ] = {MAP_0F38, 1, 0xb4, true, 64},
    [VPMADD52HUQ] = {MAP_0F38, 1, 0xb5, true, 64},
    [VPANDQ] = {MAP_0F, 1, 0xdb, true, 64},
    [VPADDQ] = {MAP_0F, 1, 0xd4, true, 64},
    [VPXORQ] = {MAP_0F, 1, 0xef, true, 64},
    [VALIGNQ] = {MAP_0F3A, 1, 0x03, true, 64},
    [VSHUFI64X2] = {MAP_0F3A, 1, 0x43, true, 64},
    [VPSRLVQ] = {MAP_0F38, 1, 0x45, true, 64},
    [VBROADCASTI32X4] = {MAP_0F38, 0, 0x5a, false, 16},
    [VMOVDQA64] = {MAP_0F, 1, 0x6f, false, 64},
    [VMOVDQA64_STORE] = {MAP_0F, 1, 0x7f, false, 64},
};

static const struct form *form_of(const uint8_t *code)
{
    /* The prefix 66; 512 bits, and no zeroing, broadcast, rounding or mask. */
    if ((code[2] & 0x07) != 0x05 || (code[3] & 0xf7) != 0x40)
        return NULL;
    for (const struct form *f = forms; f < forms + sizeof forms / sizeof *forms; f++)
        if (f->map == (code[1] & 0x0f) && f->w == code[2] >> 7 && f->opcode == code[4])
            return f;
    return NULL;
}

static bool decode_address(const uint8_t *code, struct evex_instruction *out)
{
    const unsigned x = ~code[1] >> 6 & 1, b = ~code[1] >> 5 & 1, mod = code[5] >> 6;
    unsigned base = code[5] & 7;
    if (base == HAS_SIB) {
        const uint8_t sib = code[out->length++];
        base = sib & 7;
        if (x || (sib >> 3 & 7) != NO_INDEX || (mod == 0 && base == NO_BASE))
            return false;
    }
    out->base = (uint8_t)(mod == 0 && base == NO_BASE ? BASE_RIP : b << 3 | base);
    if (mod == 1) { /* one byte counts in units of the operand's size */
        out->displacement = (int8_t)code[out->length++] * out->size;
    } else if (mod == 2 || out->base == BASE_RIP) {
        int32_t displacement;
        memcpy(&displacement, code + out->length, sizeof displacement);
        out->displacement = displacement;
        out->length += sizeof displacement;
    }
    return true;
}

static bool decode_operands(const uint8_t *code, const struct form *form,
                            struct evex_instruction *out)
{
    const unsigned extensions = ~code[1] & 0xf0u;
    const unsigned reg = (extensions & 0x10) | (extensions >> 4 & 8) | (code[5] >> 3 & 7);
    const unsigned first = (~code[3] & 8u) << 1 | (~code[2] >> 3 & 15);
    const unsigned rm = (extensions >> 2 & 0x18) | (code[5] & 7);
    if (reg < 16 || (form->has_first ? first < 16 : first != 0))
        return false;
    out->target = reg % 16;
    out->first = first % 16;
    if (code[5] >> 6 != IS_REGISTER) {
        out->size = form->size;
        return decode_address(code, out);
    }
    out->second = rm % 16;
    if (out->operation == VMOVDQA64_STORE) { /* the other spelling of a move between registers */
        out->operation = VMOVDQA64;
        out->target = rm % 16;
        out->second = reg % 16;
    }
    return rm >= 16 && out->operation != VBROADCASTI32X4;
}

EXPORT enum evex_decoding pudica_evex_decode(const uint8_t *code, size_t size,
                                             struct evex_instruction *out)
{
    if (size && code[0] != EVEX_PREFIX)
        return EVEX_REFUSED;
    if (size < EVEX_SHORTEST)
        return EVEX_CUT_SHORT;
    uint8_t padded[EVEX_LONGEST] = {0};
    memcpy(padded, code, size < sizeof padded ? size : sizeof padded);
    const struct form *form = form_of(padded);
    if (!form)
        return EVEX_REFUSED;
    *out = (struct evex_instruction){.operation = (uint8_t)(form - forms), .length = EVEX_SHORTEST};
    if (!decode_operands(padded, form, out))
        return out->length > size ? EVEX_CUT_SHORT : EVEX_REFUSED;
    if (form->map == MAP_0F3A)
        out->immediate = padded[out->length++];
    if (out->base == BASE_RIP)
        out->displacement += out->length;
    return out->length > size ? EVEX_CUT_SHORT : EVEX_KNOWN;
}
