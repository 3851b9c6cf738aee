/* What each instruction in evex.h computes, in portable C. The target may also be a source. */
#ifndef PUDICA_EVEX_LANES_H
#define PUDICA_EVEX_LANES_H

#include <string.h>

#include "evex.h"

#define INLINE static inline __attribute__((always_inline))
#define LANES 8
#define LIMB_MASK ((UINT64_C(1) << 52) - 1)
#define EACH_LANE(i) _Pragma("GCC unroll 8") for (unsigned i = 0; i < LANES; i++)

/* It may lie anywhere in the modelled memory. */
typedef struct __attribute__((packed, may_alias)) {
    uint64_t lane[LANES];
} vector;

/* Bits 52 to 103 of the product of two 52-bit limbs. */
INLINE uint64_t high_half(uint64_t a, uint64_t b)
{
    return (uint64_t)((unsigned __int128)(a << 12) * (b & LIMB_MASK) >> 64);
}

INLINE void compute(enum evex_operation operation, vector *target, const vector *a, const vector *b,
                    unsigned immediate)
{
    vector result;
    switch (operation) {
    case VPMADD52LUQ: EACH_LANE(i) target->lane[i] += a->lane[i] * b->lane[i] & LIMB_MASK; return;
    case VPMADD52HUQ: EACH_LANE(i) target->lane[i] += high_half(a->lane[i], b->lane[i]); return;
    case VPANDQ: EACH_LANE(i) result.lane[i] = a->lane[i] & b->lane[i]; break;
    case VPADDQ: EACH_LANE(i) result.lane[i] = a->lane[i] + b->lane[i]; break;
    case VPXORQ: EACH_LANE(i) result.lane[i] = a->lane[i] ^ b->lane[i]; break;
    case VPSRLVQ:
        EACH_LANE(i) result.lane[i] = b->lane[i] < 64 ? a->lane[i] >> b->lane[i] : 0;
        break;
    case VALIGNQ:
        EACH_LANE(i)
        {
            const unsigned from = i + immediate % LANES;
            result.lane[i] = (from < LANES ? b : a)->lane[from % LANES];
        }
        break;
    case VSHUFI64X2:
        EACH_LANE(i)
        result.lane[i] = (i < LANES / 2 ? a : b)->lane[2 * (immediate >> (i & 6) & 3) + i % 2];
        break;
    case VBROADCASTI32X4: EACH_LANE(i) result.lane[i] = b->lane[i % 2]; break;
    default: result = *b; break;
    }
    *target = result;
}

#endif
