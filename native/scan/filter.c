/*
 * key_hash and filter_bits for eight windows at a time.
 *
 * A slice is hashed, then filtered, then listed, so that the loads of each step overlap. No store's
 * address depends on a load before it: with speculative store bypass disabled, later loads wait.
 */
#include <immintrin.h>

#include "gather.h"

#define SLICE (32 * LINE) /* of a batch */
#define GROUPS (SLICE / 32)
_Static_assert(GROUPS == 64, "a word has a bit for each");

/* Groups of eight windows of one width. */
struct groups {
    __m256i hashes[GROUPS];
    _Alignas(32) uint32_t places[GROUPS][8]; /* in the filter */
    uint32_t offsets[GROUPS];
    uint8_t lanes[GROUPS]; /* a bit for each 8-byte window that is ASCII, and not all zeros */
};

AVX2 static inline __m256i all(uint32_t value)
{
    return _mm256_set1_epi32((int)value);
}

AVX2 static inline unsigned lanes_of(__m256i mask)
{
    return (unsigned)_mm256_movemask_ps((__m256)mask);
}

/* A bit for each of 32 bytes. */
AVX2 static inline uint64_t nonzero(const uint8_t *bytes)
{
    __m256i zeros = _mm256_cmpeq_epi8(_mm256_load_si256((const __m256i *)bytes), all(0));
    return ~(uint32_t)_mm256_movemask_epi8(zeros);
}

AVX2 static inline void set_group(struct groups *groups, size_t number, __m256i keys, __m256i shift,
                                  uint32_t offset)
{
    __m256i hashes = _mm256_mullo_epi32(keys ^ _mm256_srli_epi32(keys, 15), all(MIX));
    groups->hashes[number] = hashes, groups->offsets[number] = offset;
    _mm256_store_si256((__m256i *)groups->places[number], _mm256_srlv_epi32(hashes, shift));
}

/* Returns the end of the list. */
AVX2 static inline __attribute__((always_inline)) struct suspect *
list_suspects(const struct table *table, struct groups *groups, size_t count, uint32_t width,
              struct suspect *suspects)
{
    const uint32_t *filter = table->filter;
    _Alignas(32) uint8_t passed[GROUPS] = {0};
    for (uint32_t i = 0; i < count; i++) {
        __m256i picks = _mm256_srli_epi32(_mm256_mullo_epi32(groups->hashes[i], all(MIX_HIGH)), 5);
        __m256i bits = _mm256_shuffle_epi8(_mm256_set1_epi64x((long long)0x8040201008040201),
                                           picks & _mm256_set1_epi8(7));
        unsigned lanes =
            lanes_of(_mm256_cmpeq_epi32(gather(filter, groups->places[i]) & bits, bits));
        passed[i] = (uint8_t)(width == 8 ? lanes & groups->lanes[i] : lanes);
    }
    for (uint64_t marked = nonzero(passed) | nonzero(passed + 32) << 32; marked;
         marked &= marked - 1)
        for (unsigned group = (unsigned)__builtin_ctzll(marked), lanes = passed[group]; lanes;
             lanes &= lanes - 1) {
            uint32_t lane = (uint32_t)__builtin_ctz(lanes);
            uint32_t hash = load32((const uint8_t *)&groups->hashes[group] + 4 * lane);
            __builtin_prefetch(&table->buckets[hash >> table->bucket_shift]);
            *suspects = (struct suspect){groups->offsets[group] + width * lane, hash};
            suspects += width == 8 || hash; /* four zeros, and nothing else, hash to 0 */
        }
    return suspects;
}

/* Adds the suspects of a slice to each table's list. */
AVX2 static inline void filter_slice(const struct table tables[2], const uint8_t *data,
                                     uint32_t start, uint32_t end, struct suspect *ends[2])
{
    struct groups dense, sparse;
    size_t dense_count = 0, sparse_count = 0;
    __m256i dense_shift = all((uint32_t)tables[0].filter_shift), zero = _mm256_setzero_si256();
    __m256i sparse_shift = all((uint32_t)tables[1].filter_shift);
    for (uint32_t at = start; at < end; at += LINE) {
        __m256i a = _mm256_loadu_si256((const __m256i *)(data + at));
        __m256i b = _mm256_loadu_si256((const __m256i *)(data + at + 32));
        __builtin_prefetch(data + at + SLICE);
        if (_mm256_testz_si256(a | b, a | b))
            continue;
        set_group(&dense, dense_count++, a, dense_shift, at);
        set_group(&dense, dense_count++, b, dense_shift, at + 32);

        /* The halves of the eight 8-byte windows, in the order 0 1 4 5 2 3 6 7. */
        __m256i low = (__m256i)_mm256_shuffle_ps((__m256)a, (__m256)b, 0x88);
        __m256i high = (__m256i)_mm256_shuffle_ps((__m256)a, (__m256)b, 0xdd);
        __m256i ascii = _mm256_cmpeq_epi32((low | high) & all(NOT_ASCII), zero);
        ascii = _mm256_andnot_si256(_mm256_cmpeq_epi32(low | high, zero), ascii);
        if (!lanes_of(ascii))
            continue;
        /* Noise has few such windows, so their filter is out of the cache: load no more of it. */
        __m256i keys = _mm256_add_epi32(low, _mm256_mullo_epi32(high, all(MIX_HIGH))) & ascii;
        set_group(&sparse, sparse_count, _mm256_permute4x64_epi64(keys, 0xd8), sparse_shift, at);
        unsigned lanes = lanes_of(_mm256_permute4x64_epi64(ascii, 0xd8));
        __builtin_prefetch(&tables[1].filter[sparse.places[sparse_count][__builtin_ctz(lanes)]]);
        sparse.lanes[sparse_count++] = (uint8_t)lanes;
    }
    ends[0] = list_suspects(&tables[0], &dense, dense_count, 4, ends[0]);
    ends[1] = list_suspects(&tables[1], &sparse, sparse_count, 8, ends[1]);
}

AVX2 void filter_batch(const struct table tables[2], const uint8_t *data, size_t size,
                       struct suspect suspects[2][BATCH_SIZE / 4 + 1])
{
    struct suspect *ends[2] = {suspects[0], suspects[1]};
    for (uint32_t at = 0; at < size; at += SLICE)
        filter_slice(tables, data, at, size - at < SLICE ? (uint32_t)size : at + SLICE, ends);
    ends[0]->offset = ends[1]->offset = NO_SUSPECT;
}
