/* Loads eight words of a filter into a vector. */
#ifndef PUDICA_GATHER_H
#define PUDICA_GATHER_H

#include <immintrin.h>

#include "scan.h"

/* The gather instruction is slower on Zen, and far slower under Intel's microcode for Downfall. */
AVX2 static inline __m256i gather(const uint32_t *words, const uint32_t *places)
{
#define PAIR(lane)                                                                                 \
    _mm256_blend_epi32(_mm256_set1_epi32((int)words[places[lane]]),                                \
                       _mm256_set1_epi32((int)words[places[(lane) + 1]]), 0xaa)
    return _mm256_blend_epi32(_mm256_blend_epi32(PAIR(0), PAIR(2), 0xcc),
                              _mm256_blend_epi32(PAIR(4), PAIR(6), 0xcc), 0xf0);
}

#endif
