/*
 * filter.c with AVX-512, a line at a time.
 *
 * Each line is filtered a few lines after it is hashed, so that the arithmetic runs while the
 * filter's loads wait for the cache. Nothing in that loop branches on noise.
 */
#include "gather.h"

#define LINES (BATCH_SIZE / LINE)
#define LAG 4 /* lines */
#define RING (2 * LAG)
#define AHEAD (32 * LINE)

/* The lines of a batch that are not all zeros. */
struct lines {
    uint32_t count;
    uint32_t offsets[LINES];
    _Alignas(64) uint16_t passed[LINES]; /* a bit for each 4-byte window that passed the filter */
    _Alignas(64) uint8_t ascii[LINES];   /* and for each 8-byte one that is ASCII, and not zeros */
};

AVX512 static inline __m512i all(uint32_t value)
{
    return _mm512_set1_epi32((int)value);
}

AVX512 static inline __m512i key_hashes(__m512i keys)
{
    return _mm512_mullo_epi32(keys ^ _mm512_srli_epi32(keys, 15), all(MIX));
}

AVX512 static inline __m512i filter_bits_of(__m512i hashes)
{
    __m512i picks = _mm512_srli_epi32(_mm512_mullo_epi32(hashes, all(MIX_HIGH)), 5);
    return _mm512_shuffle_epi8(_mm512_set1_epi64((long long)0x8040201008040201),
                               picks & _mm512_set1_epi8(7));
}

/* Sixteen windows that have been hashed. */
struct probes {
    __m512i bits;
    uint32_t places[16];
};

AVX512 static inline uint16_t passing(const uint32_t *filter, const struct probes *probes)
{
    __m512i low = _mm512_castsi256_si512(gather(filter, probes->places));
    __m512i words = _mm512_inserti64x4(low, gather(filter, probes->places + 8), 1);
    return _mm512_testn_epi32_mask(~words, probes->bits);
}

AVX512 static inline void filter_lines(const struct table *table, const uint8_t *data, size_t size,
                                       struct lines *lines)
{
    const uint32_t *filter = table->filter;
    __m512i shift = all((uint32_t)table->filter_shift);
    struct probes ring[RING];
    uint32_t count = 0;
    for (uint32_t at = 0; at < size; at += LINE) {
        __builtin_prefetch(data + at + AHEAD);
        __m512i line = _mm512_loadu_si512(data + at);
        __mmask8 nonzero = _mm512_test_epi64_mask(line, line);
        if (!nonzero)
            continue;
        __m512i hashes = key_hashes(line);
        ring[count % RING].bits = filter_bits_of(hashes);
        _mm512_storeu_si512(ring[count % RING].places, _mm512_srlv_epi32(hashes, shift));
        lines->offsets[count] = at;
        lines->ascii[count] = _mm512_mask_testn_epi64_mask(nonzero, line, all(NOT_ASCII));
        if (count >= LAG)
            lines->passed[count - LAG] = passing(filter, &ring[(count - LAG) % RING]);
        count++;
    }
    for (uint32_t i = count < LAG ? 0 : count - LAG; i < count; i++)
        lines->passed[i] = passing(filter, &ring[i % RING]);
    lines->count = count;
}

AVX512 static inline void list_dense(const struct table *table, const uint8_t *data,
                                     const struct lines *lines, struct suspect *suspects)
{
    for (uint32_t first = 0; first < lines->count; first += 32) {
        __m512i passed = _mm512_load_si512(lines->passed + first);
        for (uint32_t marked = _mm512_test_epi16_mask(passed, passed); marked; marked &= marked - 1)
            for (uint32_t i = first + (uint32_t)__builtin_ctz(marked), lanes = lines->passed[i];
                 lanes; lanes &= lanes - 1) {
                uint32_t offset = lines->offsets[i] + 4 * (uint32_t)__builtin_ctz(lanes);
                uint32_t hash = key_hash(load32(data + offset));
                __builtin_prefetch(&table->buckets[hash >> table->bucket_shift]);
                *suspects = (struct suspect){offset, hash};
                suspects += hash != 0; /* four zeros, and nothing else, hash to 0 */
            }
    }
    suspects->offset = NO_SUSPECT;
}

/* The 8-byte windows that are ASCII, in a row. A vector may be written past their end. */
struct texts {
    uint32_t count;
    uint32_t offsets[8 * LINES + 16], hashes[8 * LINES + 16];
};

AVX512 static inline void list_texts(const struct table *table, const uint8_t *data,
                                     const struct lines *lines, struct texts *texts)
{
    const __m256i steps = _mm256_setr_epi32(0, 8, 16, 24, 32, 40, 48, 56);
    uint32_t count = 0;
    for (uint32_t first = 0; first < lines->count; first += 64) {
        __m512i ascii = _mm512_load_si512(lines->ascii + first);
        for (uint64_t marked = _mm512_test_epi8_mask(ascii, ascii); marked; marked &= marked - 1) {
            uint32_t i = first + (uint32_t)__builtin_ctzll(marked), offset = lines->offsets[i];
            __m512i line = _mm512_loadu_si512(data + offset);
            __m512i high = _mm512_mul_epu32(_mm512_srli_epi64(line, 32), all(MIX_HIGH));
            __m256i hashes = _mm512_cvtepi64_epi32(key_hashes(_mm512_add_epi32(line, high)));
            __m256i offsets = _mm256_add_epi32(_mm256_set1_epi32((int)offset), steps);
            hashes = _mm256_maskz_compress_epi32(lines->ascii[i], hashes);
            _mm256_storeu_si256((__m256i *)(texts->hashes + count), hashes);
            _mm256_storeu_si256((__m256i *)(texts->offsets + count),
                                _mm256_maskz_compress_epi32(lines->ascii[i], offsets));
            /* Noise has few such windows, so their filter is out of the cache. */
            uint32_t hash = (uint32_t)_mm256_cvtsi256_si32(hashes);
            __builtin_prefetch(&table->filter[hash >> table->filter_shift]);
            count += (uint32_t)__builtin_popcount(lines->ascii[i]);
        }
    }
    _mm512_storeu_si512(texts->hashes + count, _mm512_setzero_si512());
    texts->count = count;
}

AVX512 static inline void list_sparse(const struct table *table, const struct texts *texts,
                                      struct suspect *suspects)
{
    __m512i shift = all((uint32_t)table->filter_shift);
    struct probes probes[LINES / 2];
    uint16_t passed[LINES / 2];
    uint32_t groups = (texts->count + 15) / 16;
    for (uint32_t i = 0; i < groups; i++) {
        __m512i hashes = _mm512_loadu_si512(texts->hashes + 16 * i);
        probes[i].bits = filter_bits_of(hashes);
        _mm512_storeu_si512(probes[i].places, _mm512_srlv_epi32(hashes, shift));
    }
    for (uint32_t i = 0; i < groups; i++)
        passed[i] = passing(table->filter, &probes[i]);
    for (uint32_t i = 0; i < groups; i++)
        for (uint32_t lanes = passed[i]; lanes; lanes &= lanes - 1) {
            uint32_t number = 16 * i + (uint32_t)__builtin_ctz(lanes);
            if (number >= texts->count)
                break;
            __builtin_prefetch(&table->buckets[texts->hashes[number] >> table->bucket_shift]);
            *suspects++ = (struct suspect){texts->offsets[number], texts->hashes[number]};
        }
    suspects->offset = NO_SUSPECT;
}

AVX512 void filter_batch_512(const struct table tables[2], const uint8_t *data, size_t size,
                             struct suspect suspects[2][BATCH_SIZE / 4 + 1])
{
    struct lines lines = {0};
    struct texts texts;
    filter_lines(&tables[0], data, size, &lines);
    list_texts(&tables[1], data, &lines, &texts);
    list_dense(&tables[0], data, &lines, suspects[0]);
    list_sparse(&tables[1], &texts, suspects[1]);
}
