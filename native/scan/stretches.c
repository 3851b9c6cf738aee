/* Finds the stretches of the data that could hold a large number. */
#include <emmintrin.h>

#include "numbers.h"

#define SAMPLES 256

/* How many bytes of a chunk equal one of the values. */
static inline int count_of(__m128i low, __m128i high, const char *values, int count)
{
    __m128i sum = _mm_setzero_si128();
#pragma GCC unroll 8
    for (int i = 0; i < count; i++) {
        __m128i value = _mm_set1_epi8(values[i]);
        sum = _mm_sub_epi8(_mm_sub_epi8(sum, _mm_cmpeq_epi8(low, value)),
                           _mm_cmpeq_epi8(high, value));
    }
    sum = _mm_sad_epu8(sum, _mm_setzero_si128());
    return _mm_cvtsi128_si32(sum) + _mm_extract_epi16(sum, 4);
}

bool looks_random(const uint8_t *chunk)
{
    __m128i low = _mm_loadu_si128((const __m128i *)chunk);
    __m128i high = _mm_loadu_si128((const __m128i *)chunk + 1);
    return _mm_movemask_epi8(low | high) && count_of(low, high, "\0", 1) <= 5 &&
           count_of(low, high, "\0\xff\x48\x89\x8b\x0f\x4c\x24", 8) <= 9;
}

bool random_stretch_at(const uint8_t *data, uint64_t size, uint64_t probe, struct stretch *found)
{
    if (!looks_random(data + probe))
        return false;
    uint64_t start = probe, end = probe + CHUNK;
    while (start >= CHUNK && looks_random(data + start - CHUNK))
        start -= CHUNK;
    while (end + CHUNK <= size && looks_random(data + end))
        end += CHUNK;
    found->start = start >= CHUNK ? start - CHUNK : 0;
    found->end = end + CHUNK < size ? end + CHUNK : size;
    return true;
}

/*
 * In the sparsest limbs, three bytes of four are random, and the fourth is zero once in four times.
 * Such a window fails less than once in 10^7 times.
 */
static inline __attribute__((always_inline)) uint64_t next_dense_as(const uint8_t *data,
                                                                    uint64_t size, uint64_t width,
                                                                    uint64_t from)
{
    const __m128i zero = _mm_setzero_si128();
    for (from = (from + width - 1) / width * width; from + width <= size; from += width) {
        __m128i high = zero, zeros = zero;
        __builtin_prefetch(data + from + 1024);
#pragma GCC unroll 4
        for (uint64_t at = 0; at < width; at += 16) {
            __m128i bytes = _mm_loadu_si128((const __m128i *)(data + from + at));
            high = _mm_sub_epi8(high, _mm_cmplt_epi8(bytes, zero));
            zeros = _mm_sub_epi8(zeros, _mm_cmpeq_epi8(bytes, zero));
        }
        __m128i sums = _mm_sad_epu8(high, zero) | _mm_slli_epi64(_mm_sad_epu8(zeros, zero), 8);
        unsigned both = (unsigned)(_mm_cvtsi128_si32(sums) + _mm_extract_epi16(sums, 4));
        if (((both & 255) >= (width == CHUNK ? 1 : 5)) & (both >> 8 <= (width == CHUNK ? 11 : 17)))
            return from;
    }
    return size;
}

uint64_t next_dense_window(const uint8_t *data, uint64_t size, uint64_t width, uint64_t from)
{
    return width == CHUNK ? next_dense_as(data, size, CHUNK, from)
                          : next_dense_as(data, size, 2 * CHUNK, from);
}

unsigned variety(const uint8_t *at, size_t size)
{
    __m128i seen[16], sum = _mm_setzero_si128();
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        seen[i] = sum;
    for (const uint8_t *end = at + size; at < end; at += 16) {
        uint64_t words[2] = {load64(at), load64(at + 8)};
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++)
            ((uint8_t *)seen)[words[i / 8] >> i % 8 * 8 & 255] = 1;
    }
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        sum = _mm_add_epi8(sum, seen[i]);
    sum = _mm_sad_epu8(sum, _mm_setzero_si128());
    return (unsigned)(_mm_cvtsi128_si32(sum) + _mm_extract_epi16(sum, 4));
}

uint32_t pudica_random_share(const uint8_t *data, uint64_t size)
{
    uint32_t count = 0;
    for (uint64_t i = 0; size >= CHUNK && i < SAMPLES; i++)
        count += looks_random(data + (size - CHUNK) * i / SAMPLES);
    return 100 * count / SAMPLES;
}

static inline bool is_digit(uint8_t byte)
{
    return ((uint8_t)(byte - '0') < 10) + ((uint8_t)((byte | 32) - 'a') < 6); /* no branch */
}

static inline bool are_16_digits(const uint8_t *at)
{
    __m128i bytes = _mm_loadu_si128((const __m128i *)at);
    __m128i past_9 = _mm_subs_epu8(_mm_sub_epi8(bytes, _mm_set1_epi8('0')), _mm_set1_epi8(9));
    __m128i past_f = _mm_subs_epu8(_mm_sub_epi8(bytes | _mm_set1_epi8(32), _mm_set1_epi8('a')),
                                   _mm_set1_epi8(5));
    return _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_min_epu8(past_9, past_f), _mm_setzero_si128())) ==
           0xffff;
}

uint64_t pudica_find_digits(const uint8_t *data, uint64_t size, uint64_t least, uint64_t most,
                            struct stretch *found, uint64_t room)
{
    uint64_t count = 0;
    for (uint64_t probe = 0; probe + 16 <= size; probe += least - 15) {
        if (!are_16_digits(data + probe))
            continue;
        uint64_t start = probe;
        while (start && is_digit(data[start - 1]))
            start--;
        while (probe + 16 <= size && are_16_digits(data + probe))
            probe += 16;
        while (probe < size && is_digit(data[probe]))
            probe++;
        if (probe - start >= least && probe - start <= most && count++ < room)
            found[count - 1] = (struct stretch){start, probe};
    }
    return count;
}
