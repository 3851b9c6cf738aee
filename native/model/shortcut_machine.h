/*
 * The shortcut's registers, and what each action does to them.
 * Flags that the manual leaves undefined come out as in Unicorn.
 */
#ifndef PUDICA_SHORTCUT_MACHINE_H
#define PUDICA_SHORTCUT_MACHINE_H

#include <immintrin.h>

#include "shortcut.h"

#define WITH_AES __attribute__((target("aes,ssse3")))

enum { CF = 1, PF = 4, AF = 0x10, ZF = 0x40, SF = 0x80, OF = 0x800 };

struct machine {
    uint64_t r[OPERANDS];
    __m128i xmm[MEMORY + 1];
    const int *ids; /* Unicorn's, of the registers in `r` */
    bool carry, overflow;
    /* The other flags are worked out when they are needed: each from a result, or from a stand-in.
     */
    uint64_t for_zero, for_sign;
    uint8_t for_parity, for_adjust;
};

static inline void unpack_flags(struct machine *m, uint64_t flags)
{
    m->carry = flags & CF, m->overflow = flags & OF;
    m->for_zero = ~flags & ZF, m->for_sign = flags & SF ? UINT64_MAX : 0;
    m->for_parity = ~flags & PF, m->for_adjust = flags & AF;
}

static inline uint64_t pack_flags(const struct machine *m, uint64_t others)
{
    return (others & ~(uint64_t)(CF | PF | AF | ZF | SF | OF)) | m->carry * CF | m->overflow * OF |
           !m->for_zero * ZF | (m->for_sign >> 63) * SF | !__builtin_parity(m->for_parity) * PF |
           (m->for_adjust & AF);
}

/* The condition has its number in the opcode, whose lowest bit negates it. */
INLINE bool holds(const struct machine *m, unsigned condition)
{
    const bool negated = condition & 1, zero = !m->for_zero, sign = m->for_sign >> 63;
    if (condition / 2 == 2)
        return zero != negated;
    const bool less = sign != m->overflow, parity = !__builtin_parity(m->for_parity);
    const bool each[] = {m->overflow, m->carry, zero, m->carry || zero,
                         sign,        parity,   less, less || zero};
    return each[condition / 2] != negated;
}

/*
 * What follows takes operands of 32 or 64 bits, moved up by their `unused` bits so that both
 * widths carry alike. Each returns its result moved down again, with the flags set.
 */
INLINE uint64_t result(struct machine *m, uint64_t value, unsigned unused, bool carry,
                       bool overflow)
{
    m->carry = carry, m->overflow = overflow;
    m->for_zero = m->for_sign = value;
    m->for_parity = (uint8_t)(value >> unused), m->for_adjust = 0;
    return value >> unused;
}

INLINE uint64_t add(struct machine *m, uint64_t a, uint64_t b, unsigned unused, bool carry)
{
    const uint64_t sum = a + b + ((uint64_t)carry << unused);
    result(m, sum, unused, (sum < a) | (carry & (sum == a)), ((sum ^ a) & (sum ^ b)) >> 63);
    m->for_adjust = (uint8_t)((a ^ b ^ sum) >> unused);
    return sum >> unused;
}

INLINE uint64_t subtract(struct machine *m, uint64_t a, uint64_t b, unsigned unused, bool borrow)
{
    const uint64_t rest = a - b - ((uint64_t)borrow << unused);
    result(m, rest, unused, (a < b) | (borrow & (a == b)), ((a ^ b) & (a ^ rest)) >> 63);
    m->for_adjust = (uint8_t)((a ^ b ^ rest) >> unused);
    return rest >> unused;
}

INLINE uint64_t shifted(enum action action, uint64_t a, unsigned count)
{
    if (action == SHIFT_LEFT)
        return a << count;
    return action == SHIFT_RIGHT ? a >> count : (uint64_t)((int64_t)a >> count);
}

INLINE uint64_t shift(struct machine *m, enum action action, uint64_t a, unsigned count,
                      unsigned unused)
{
    if (!(count %= 64 - unused))
        return a >> unused;
    const uint64_t almost = shifted(action, a, count - 1);
    const uint64_t value = shifted(action, almost, 1) >> unused << unused;
    const bool carry = almost >> (action == SHIFT_LEFT ? 63 : unused) & 1;
    return result(m, value, unused, carry, (almost ^ value) >> 63);
}

INLINE uint64_t add_in_chain(uint64_t a, uint64_t b, bool *flag)
{
    const bool first = __builtin_add_overflow(a, b, &a);
    *flag = first | __builtin_add_overflow(a, (uint64_t)*flag, &a);
    return a;
}

static inline __m128i bytes_left(__m128i value, uint64_t count)
{
    __m128i with_zeros[2] = {_mm_setzero_si128(), value};
    memcpy(&value, (const uint8_t *)with_zeros + (count < 16 ? 16 - count : 0), sizeof value);
    return value;
}

/* Takes the samples that the recorder takes of Unicorn's products. Returns the lower half. */
INLINE uint64_t multiply(uint64_t a, uint64_t b, uint64_t *upper, struct recorder *r)
{
    const unsigned __int128 product = (unsigned __int128)a * b;
    *upper = (uint64_t)(product >> 64);
    if (r && is_sampled(r))
        r->products[r->product_count++] = *upper;
    return (uint64_t)product;
}

/* Carries out an instruction whose operand in memory is at hand. Returns whether it is a branch. */
WITH_AES INLINE bool act(struct machine *m, const struct decoded *i, uint64_t *next,
                         struct recorder *recorder)
{
    uint64_t *const r = m->r, *const to = &r[i->target], upper;
    __m128i *const xmm = m->xmm;
    const unsigned unused = i->unused_bits;
#define TARGET (*to << unused)
#define SOURCE (r[i->source] << unused)
#define VECTOR(function) (xmm[i->target] = function(xmm[i->target], xmm[i->source]))
    /* clang-format off */
    switch ((enum action)i->action) {
    case UNDECODED: case DECLINE: case EVEX: case NOTHING: break;
    case MOVE: *to = SOURCE >> unused; break;
    case MOVE_SIGNED: *to = (uint64_t)(int32_t)r[i->source]; break;
    case MOVE_IF: *to = (holds(m, i->third) ? SOURCE : TARGET) >> unused; break;
    case SET_IF: *to = (*to & ~(uint64_t)0xff) | holds(m, i->third); break;
    case ADDRESS: *to = (i->displacement + r[i->base] + r[i->index] * i->scale) << unused >> unused; break;
    case PUSH: r[MEMORY] = *to, r[RSP] -= 8; break;
    case POP: r[RSP] += 8, *to = r[MEMORY]; break;
    case SWAP_BYTES: *to = __builtin_bswap64(TARGET); break;

    case ADD: *to = add(m, TARGET, SOURCE, unused, false); break;
    case ADD_CARRY: *to = add(m, TARGET, SOURCE, unused, m->carry); break;
    case SUBTRACT: *to = subtract(m, TARGET, SOURCE, unused, false); break;
    case SUBTRACT_BORROW: *to = subtract(m, TARGET, SOURCE, unused, m->carry); break;
    case COMPARE: subtract(m, TARGET, SOURCE, unused, false); break;
    case NEGATE: *to = subtract(m, 0, TARGET, unused, false); break;
    case AND: *to = result(m, TARGET & SOURCE, unused, false, false); break;
    case OR: *to = result(m, TARGET | SOURCE, unused, false, false); break;
    case XOR: *to = result(m, TARGET ^ SOURCE, unused, false, false); break;
    case TEST: result(m, TARGET & SOURCE, unused, false, false); break;
    case NOT: *to = ~TARGET >> unused; break;
    case DECREMENT: case INCREMENT: {
        const bool carry = m->carry;
        *to = i->action == INCREMENT ? add(m, TARGET, 0, unused, true) : subtract(m, TARGET, 0, unused, true);
        m->carry = carry; break;
    }
    case SHIFT_LEFT: case SHIFT_RIGHT: case SHIFT_SIGNED:
        *to = shift(m, i->action, TARGET, (uint8_t)r[i->source], unused); break;

    /* These are of 64 bits only. */
    case MUL:
        r[RAX] = multiply(r[RAX], *to, &upper, recorder), r[RDX] = upper;
        result(m, r[RAX], 0, upper, upper); break;
    case IMUL: {
        int64_t product;
        const bool overflows = __builtin_mul_overflow((int64_t)r[i->source], (int64_t)r[i->third], &product);
        *to = result(m, (uint64_t)product, 0, overflows, overflows); break;
    }
    case MULX: r[i->source] = multiply(r[RDX], r[i->third], &upper, recorder), *to = upper; break;
    case ADCX: *to = add_in_chain(*to, r[i->source], &m->carry); break;
    case ADOX: *to = add_in_chain(*to, r[i->source], &m->overflow); break;
    case TRAILING_ZEROS:
        *to = result(m, SOURCE ? (uint64_t)__builtin_ctzll(SOURCE) : 64, 0, !SOURCE, false);
        m->for_parity = 1; break;
    case LOWEST_BIT:
        if (result(m, SOURCE, 0, false, false))
            *to = (uint64_t)__builtin_ctzll(SOURCE);
        break;

    case JUMP: *next = *to; return true;
    case JUMP_IF: if (holds(m, i->third)) *next = *to; return true;
    case JUMP_UNLESS_RCX: if (!r[RCX]) *next = *to; return true;
    case CALL: r[MEMORY] = *next, *next = *to, r[RSP] -= 8; return true;
    case RETURN: *next = r[MEMORY], r[RSP] += 8; return true;

    case VECTOR_MOVE: xmm[i->target] = xmm[i->source]; break;
    case VECTOR_AND: VECTOR(_mm_and_si128); break;
    case VECTOR_OR: VECTOR(_mm_or_si128); break;
    case VECTOR_XOR: VECTOR(_mm_xor_si128); break;
    case VECTOR_ADD_32: VECTOR(_mm_add_epi32); break;
    case VECTOR_EQUAL_32: VECTOR(_mm_cmpeq_epi32); break;
    case VECTOR_LOW_HALVES: VECTOR(_mm_unpacklo_epi64); break;
    case VECTOR_SHUFFLE: VECTOR(_mm_shuffle_epi8); break;
    case VECTOR_BYTES_LEFT: xmm[i->target] = bytes_left(xmm[i->target], i->immediate); break;
    case WORD_TO_VECTOR: xmm[i->target] = _mm_cvtsi64_si128((int64_t)r[i->source]); break;
    case VECTOR_TO_WORD: *to = (uint64_t)_mm_cvtsi128_si64(xmm[i->source]); break;
    case AES_UNMIX: xmm[i->target] = _mm_aesimc_si128(xmm[i->source]); break;
    case AES_ENCRYPT: VECTOR(_mm_aesenc_si128); break;
    case AES_ENCRYPT_LAST: VECTOR(_mm_aesenclast_si128); break;
    case AES_DECRYPT: VECTOR(_mm_aesdec_si128); break;
    case AES_DECRYPT_LAST: VECTOR(_mm_aesdeclast_si128); break;
    default: __builtin_unreachable();
    }
    /* clang-format on */
#undef TARGET
#undef SOURCE
#undef VECTOR
    return false;
}

INLINE void load_operand(struct machine *m, const uint8_t *bytes, unsigned size)
{
    if (size == 8) {
        memcpy(&m->r[MEMORY], bytes, 8);
    } else if (size == 16) {
        memcpy(&m->xmm[MEMORY], bytes, 16);
    } else {
        m->r[MEMORY] = 0;
        memcpy(&m->r[MEMORY], bytes, size);
    }
}

INLINE void store_operand(const struct machine *m, uint8_t *bytes, unsigned size)
{
    if (size == 8)
        memcpy(bytes, &m->r[MEMORY], 8);
    else if (size == 16)
        memcpy(bytes, &m->xmm[MEMORY], 16);
    else
        memcpy(bytes, &m->r[MEMORY], size);
}

INLINE void list_registers(struct machine *m, uint64_t *flags, void *values[IDS])
{
    values[FLAGS_ID] = flags;
    for (size_t i = 0; i < 16; i++)
        values[i] = &m->r[i], values[VECTOR_IDS + i] = &m->xmm[i];
}

/* Fills the machine from Unicorn. Returns the flags, which `give_registers` needs. */
INLINE uint64_t take_registers(struct machine *m, void *engine, const struct shortcut *s)
{
    uint64_t flags = 0;
    void *values[IDS];
    list_registers(m, &flags, values);
    s->read_registers(engine, s->ids, values, IDS);
    unpack_flags(m, flags);
    m->ids = s->ids, m->r[MEMORY] = m->r[ZERO] = 0, m->xmm[MEMORY] = _mm_setzero_si128();
    return flags;
}

/* All but RIP. */
INLINE void give_registers(struct machine *m, void *engine, const struct shortcut *s,
                           uint64_t flags)
{
    void *values[IDS];
    flags = pack_flags(m, flags);
    list_registers(m, &flags, values);
    s->write_registers(engine, s->ids, values, IDS);
}

#endif
