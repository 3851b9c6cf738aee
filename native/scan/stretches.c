/* Finds the stretches of the data that could hold a large number. */
#include <emmintrin.h>

#include "numbers.h"

#define CHUNK 32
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

/* Text has no high bits, pointers have many zero bytes, and x86 code has its favourites. */
static inline bool looks_random(const uint8_t *chunk)
{
    __m128i low = _mm_loadu_si128((const __m128i *)chunk);
    __m128i high = _mm_loadu_si128((const __m128i *)chunk + 1);
    return _mm_movemask_epi8(low | high) && count_of(low, high, "\0", 1) <= 5 &&
           count_of(low, high, "\0\xff\x48\x89\x8b\x0f\x4c\x24", 8) <= 9;
}

bool next_random_stretch(const uint8_t *data, uint64_t size, uint64_t least, uint64_t *from,
                         struct stretch *found)
{
    /* So many bytes hold this many in whole chunks, wherever they start. */
    uint64_t whole = least >= 2 * CHUNK ? ((least + 1) / CHUNK - 1) * CHUNK : CHUNK;
    for (uint64_t probe = *from; probe + CHUNK <= size; probe += whole) {
        if (!looks_random(data + probe))
            continue;
        uint64_t start = probe;
        while (start > *from && looks_random(data + start - CHUNK))
            start -= CHUNK;
        do
            probe += CHUNK;
        while (probe + CHUNK <= size && looks_random(data + probe));
        if (probe - start >= whole) {
            found->start = start ? start - CHUNK : 0;
            found->end = probe + CHUNK < size ? probe + CHUNK : size;
            *from = probe;
            return true;
        }
    }
    return false;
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

uint64_t pudica_find_digits(const uint8_t *data, uint64_t size, uint64_t least, uint64_t most,
                            struct stretch *found, uint64_t room)
{
    uint64_t count = 0;
    for (uint64_t probe = 0; probe < size && count < room; probe += least) {
        if (!is_digit(data[probe]))
            continue;
        uint64_t start = probe;
        while (start && is_digit(data[start - 1]))
            start--;
        while (probe < size && is_digit(data[probe]))
            probe++;
        if (probe - start >= least && probe - start <= most)
            found[count++] = (struct stretch){start, probe};
    }
    return count;
}
