/*
 * Finds the encryption schedules of unknown AES keys.
 *
 * Most words of a schedule are the XOR of the word before and the word a key's length back. That
 * holds byte by byte, so it can be tested at any alignment and in either word order. Only near a
 * place where it holds are the full relations, with the S-box, checked at every offset.
 */
#include <immintrin.h>

#include "scan.h"

/* Of over 1,200 checked bits. A flipped bit spoils about three; a shifted schedule, over 60. */
#define MAX_WRONG_BITS 36

struct schedule {
    uint64_t start;
    uint32_t key_size, swapped;
};

struct hunt {
    const uint8_t *data, *sbox;
    size_t size, own_end;
    size_t next_start[3]; /* by key size: offsets before this have been tried */
    struct schedule *found;
    size_t count, capacity;
};

static size_t schedule_size(size_t key_size)
{
    return 4 * key_size + 112;
}

static uint32_t substitute(const uint8_t *sbox, uint32_t word)
{
    return sbox[word & 255] | sbox[word >> 8 & 255] << 8 | sbox[word >> 16 & 255] << 16 |
           (uint32_t)sbox[word >> 24] << 24;
}

static uint32_t word_at(const uint8_t *at, bool swapped)
{
    return swapped ? __builtin_bswap32(load32(at)) : load32(at);
}

static bool is_schedule(const uint8_t *sbox, const uint8_t *at, size_t key_size, bool swapped)
{
    int wrong = 0;
    uint32_t constant = 1;
    for (size_t i = key_size, phase = 0; i < schedule_size(key_size); i += 4) {
        uint32_t word = word_at(at + i - 4, swapped);
        if (phase == 0) {
            word = substitute(sbox, word >> 8 | word << 24) ^ constant;
            constant = constant << 1 ^ (constant >> 7) * 0x11b;
        } else if (key_size == 32 && phase == 16) {
            word = substitute(sbox, word);
        }
        word ^= word_at(at + i, swapped) ^ word_at(at + i - key_size, swapped);
        if ((wrong += __builtin_popcount(word)) > MAX_WRONG_BITS)
            return false;
        phase = phase + 4 == key_size ? 0 : phase + 4;
    }
    return true;
}

/* Tries each schedule that would contain `position`. */
static void look_around(struct hunt *hunt, size_t position, size_t key_size)
{
    size_t size = schedule_size(key_size), *start = &hunt->next_start[key_size / 8 - 2];
    if (*start + size < position)
        *start = position - size;
    for (; *start <= position && *start < hunt->own_end && *start + size <= hunt->size; ++*start) {
        for (uint32_t swapped = 0; swapped < 2 && hunt->count < hunt->capacity; swapped++)
            if (is_schedule(hunt->sbox, hunt->data + *start, key_size, swapped))
                hunt->found[hunt->count++] = (struct schedule){*start, (uint32_t)key_size, swapped};
    }
}

/* Zeros, small numbers and masks satisfy the relation too, but have zero bytes. */
static bool looks_random(uint32_t word)
{
    return !((word - 0x01010101) & ~word & 0x80808080);
}

static inline void try_position(struct hunt *hunt, size_t position)
{
    const uint8_t *at = hunt->data + position;
    uint32_t first = load32(at);
    for (size_t key_size = 16; key_size <= 32; key_size += 8) {
        uint32_t before = load32(at + key_size - 4), word = load32(at + key_size);
        if ((first ^ before) == word && looks_random(first) && looks_random(before) &&
            looks_random(word))
            look_around(hunt, position, key_size);
    }
}

__attribute__((target("avx2"))) static size_t hunt_avx2(struct hunt *hunt)
{
    const uint8_t *data = hunt->data;
    const __m256i zero = _mm256_setzero_si256();
    size_t position = 0, size = hunt->size;
#define AT(offset) _mm256_loadu_si256((const __m256i *)(data + position + (offset)))
    for (; position + 64 <= size; position += 32) {
        __m256i first = AT(0);
        __m256i holds = _mm256_cmpeq_epi32(first, AT(12) ^ AT(16)) |
                        _mm256_cmpeq_epi32(first, AT(20) ^ AT(24)) |
                        _mm256_cmpeq_epi32(first, AT(28) ^ AT(32));
        holds &= _mm256_cmpeq_epi32(_mm256_cmpeq_epi8(first, zero), zero);
        for (int lanes = _mm256_movemask_ps((__m256)holds); lanes; lanes &= lanes - 1)
            try_position(hunt, position + 4 * (size_t)__builtin_ctz((unsigned)lanes));
    }
    return position;
}

/* Returns how many of those that start in the own range it wrote to `found`. */
EXPORT size_t pudica_find_schedules(const uint8_t *data, size_t size, size_t own_start,
                                    size_t own_end, const uint8_t sbox[256], int portable,
                                    struct schedule *found, size_t capacity)
{
    struct hunt hunt = {data,  sbox, size,    own_end, {own_start, own_start, own_start},
                        found, 0,    capacity};
    size_t position = !portable && __builtin_cpu_supports("avx2") ? hunt_avx2(&hunt) : 0;
    for (; position + 36 <= size; position += 4)
        try_position(&hunt, position);
    return hunt.count;
}
