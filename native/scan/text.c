/* The passes that tell a log from memory, and from an encoded file: validators/dumps/text.py. */
#include <immintrin.h>
#include <string.h>

#include "scan.h"

#define WIDTH 16

typedef uint8_t bytes __attribute__((vector_size(WIDTH)));

static inline bytes bytes_at(const uint8_t *at)
{
    bytes loaded;
    memcpy(&loaded, at, sizeof loaded);
    return loaded;
}

/* Below a space, but for the bell to the carriage return, the end of a DOS file, and escape. */
#define IS_CONTROL(byte) ((byte < 0x20) & ((byte < 7) | (byte > 0x0d)) & ((byte | 1) != 0x1b))

/* How many of the bytes are control characters that no text has. */
EXPORT uint64_t pudica_count_controls(const uint8_t *data, uint64_t size)
{
    uint64_t count = 0, at = 0;
    while (at + WIDTH <= size) {
        bytes sums = {0};
        for (int turn = 0; turn < UINT8_MAX && at + WIDTH <= size; turn++, at += WIDTH) {
            bytes next = bytes_at(data + at);
            sums -= (bytes)IS_CONTROL(next);
        }
        for (int lane = 0; lane < WIDTH; lane++)
            count += sums[lane];
    }
    for (; at < size; at++)
        count += IS_CONTROL(data[at]);
    return count;
}

static uint32_t signatures_from(const uint8_t *data, uint64_t start, uint64_t end,
                                const uint8_t *signatures, uint32_t count)
{
    uint32_t found = 0;
    for (; start < end; start++)
        for (uint32_t i = 0; i < count; i++)
            found |= (uint32_t)(load32(data + start) == load32(signatures + 4 * i)) << i;
    return found;
}

/*
 * Each signature has a bit, which a table for each half of each of its bytes holds under that
 * half's value. Where a bit survives all eight tables, a signature may start. Returns how far it
 * got.
 */
AVX2 static uint64_t find_with_vectors(const uint8_t *data, uint64_t size,
                                       const uint8_t *signatures, uint32_t count, uint32_t *found)
{
    uint8_t halves[4][2][16] = {0};
    __m256i tables[4][2], nibble = _mm256_set1_epi8(15);
    for (int byte = 0; byte < 4; byte++)
        for (int half = 0; half < 2; half++) {
            for (uint32_t i = 0; i < count; i++)
                halves[byte][half][signatures[4 * i + byte] >> 4 * half & 15] |= 1 << i % 8;
            tables[byte][half] = _mm256_broadcastsi128_si256((__m128i)bytes_at(halves[byte][half]));
        }
    uint64_t at = 0;
    for (; at + 32 + 3 <= size; at += 32) {
        __m256i alive = _mm256_set1_epi8(-1);
#pragma GCC unroll 4
        for (int byte = 0; byte < 4; byte++) {
            __m256i next = _mm256_loadu_si256((const __m256i *)(data + at + byte));
            alive &= _mm256_shuffle_epi8(tables[byte][0], next) &
                     _mm256_shuffle_epi8(tables[byte][1], _mm256_srli_epi16(next, 4) & nibble);
        }
        if (!_mm256_testz_si256(alive, alive))
            *found |= signatures_from(data, at, at + 32, signatures, count);
    }
    return at;
}

/* A bit for each signature that the data has, of up to 32 in a row. Each is four bytes of ASCII. */
EXPORT uint32_t pudica_find_signatures(const uint8_t *data, uint64_t size,
                                       const uint8_t *signatures, uint32_t count, int portable)
{
    uint32_t found = 0;
    if (portable || !has_avx2()) {
        for (uint32_t i = 0; i < count; i++)
            found |= (uint32_t)(memmem(data, size, signatures + 4 * i, 4) != NULL) << i;
        return found;
    }
    uint64_t at = find_with_vectors(data, size, signatures, count, &found);
    return size < 4 ? 0 : found | signatures_from(data, at, size - 3, signatures, count);
}
