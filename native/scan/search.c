/* The pass over the data, and the merging of matches that overlap. */
#include <immintrin.h>
#include <stdlib.h>
#include <string.h>

#include "scan.h"

struct pass {
    const struct index *index;
    const struct search *search;
    struct match *found; /* in order of position */
    size_t count, capacity;
    bool out_of_memory;
};

/* Evidence beyond what its pattern needs. An anchored pattern wins over its unanchored twin. */
static int merit(const struct pass *pass, const struct match *match)
{
    return match->bits - pass->search->required[match->pattern] +
           !!(pass->index->patterns[match->pattern].flags & PATTERN_ANCHORED);
}

/* Neighbouring secrets can share a byte by chance; that does not make them one finding. */
static bool same_finding(const struct pass *pass, const struct match *a, const struct match *b)
{
    int64_t shared = (int64_t)(a->end < b->end ? a->end : b->end) -
                     (int64_t)(a->start > b->start ? a->start : b->start);
    if (pass->index->patterns[a->pattern].secret == pass->index->patterns[b->pattern].secret)
        return shared > 0;
    return 2 * shared >= (int64_t)(a->end - a->start) || 2 * shared >= (int64_t)(b->end - b->start);
}

static void record(struct pass *pass, struct match match)
{
    while (pass->count && same_finding(pass, &pass->found[pass->count - 1], &match)) {
        struct match earlier = pass->found[--pass->count];
        bool keep_earlier = merit(pass, &earlier) >= merit(pass, &match);
        struct match loser = keep_earlier ? match : earlier;
        match = keep_earlier ? earlier : match;
        /* The better match names the finding; a loser that adds more than chance widens it. */
        if (loser.start + 4 <= match.start)
            match.start = loser.start;
        if (loser.end >= match.end + 4)
            match.end = loser.end;
    }
    if (pass->count == pass->capacity) {
        struct match *larger = realloc(pass->found, (2 * pass->capacity + 64) * sizeof match);
        if (!larger) {
            pass->out_of_memory = true;
            return;
        }
        pass->found = larger;
        pass->capacity = 2 * pass->capacity + 64;
    }
    pass->found[pass->count++] = match;
}

static inline void try_key(struct pass *pass, size_t position, uint32_t key, bool sparse)
{
    const struct index *index = pass->index;
    uint32_t hash = key_hash(key);
    if (filter_bits(hash) & ~index->filters[sparse][hash >> index->filter_shift])
        return;
    if (pass->count && position + 4 <= pass->found[pass->count - 1].end)
        return;

    struct match best = {0}, match;
    for (uint32_t i = index->buckets[hash >> index->bucket_shift]; i; i = index->windows[i].next) {
        const struct window *window = &index->windows[i];
        if (window->key == key &&
            sparse == !!(index->patterns[window->pattern].flags & PATTERN_SPARSE) &&
            extend(index, window, pass->search, position, &match) &&
            (!best.end || merit(pass, &match) > merit(pass, &best)))
            best = match;
    }
    if (best.end)
        record(pass, best);
}

/* `position` is a multiple of 4. */
static inline void try_position(struct pass *pass, size_t position)
{
    const uint8_t *at = pass->search->data + position;
    uint32_t low = load32(at);
    if (low)
        try_key(pass, position, low, false);
    if (position % 8 == 0 && position + 8 <= pass->search->size) {
        uint32_t high = load32(at + 4);
        if ((low | high) && !((low | high) & NOT_ASCII))
            try_key(pass, position, sparse_key(low, high), true);
    }
}

#define AVX2 __attribute__((target("avx2")))

/* key_hash and filter_bits for eight keys. Returns a bit for each key that passes. */
AVX2 static inline unsigned filter_eight(const uint32_t *filter, int to_word, __m256i keys)
{
    __m256i hash = _mm256_mullo_epi32(_mm256_xor_si256(keys, _mm256_srli_epi32(keys, 15)),
                                      _mm256_set1_epi32((int)MIX));
    __m256i words =
        _mm256_i32gather_epi32((const int *)filter, _mm256_srli_epi32(hash, to_word), 4);
    __m256i five_bits = _mm256_set1_epi32(31), passed = _mm256_set1_epi32(-1);
    for (int shift = 2; shift <= 12; shift += 5)
        passed &= _mm256_srlv_epi32(words, _mm256_srli_epi32(hash, shift) & five_bits);
    return (unsigned)_mm256_movemask_ps((__m256)_mm256_slli_epi32(passed, 31));
}

/* Returns how far it got. */
AVX2 static size_t pass_avx2(struct pass *pass)
{
    const uint32_t *filter = pass->index->filters[0], *sparse_filter = pass->index->filters[1];
    const int shift = pass->index->filter_shift;
    const uint8_t *data = pass->search->data;
    size_t position = 0, size = pass->search->size;
    for (; position + 64 <= size; position += 64) {
        __m256i a = _mm256_loadu_si256((const __m256i *)(data + position));
        __m256i b = _mm256_loadu_si256((const __m256i *)(data + position + 32));
        if (_mm256_testz_si256(a | b, a | b))
            continue;
        unsigned suspects = filter_eight(filter, shift, a) | filter_eight(filter, shift, b) << 8;

        /* The eight 8-byte windows, in the order 0 1 4 5 2 3 6 7. */
        __m256i low = (__m256i)_mm256_shuffle_ps((__m256)a, (__m256)b, 0x88);
        __m256i high = (__m256i)_mm256_shuffle_ps((__m256)a, (__m256)b, 0xdd);
        unsigned ascii = (unsigned)_mm256_movemask_ps((__m256)_mm256_cmpeq_epi32(
            (low | high) & _mm256_set1_epi32((int)NOT_ASCII), _mm256_setzero_si256()));
        if (ascii) {
            static const uint8_t lane_of[8] = {0, 2, 8, 10, 4, 6, 12, 14};
            __m256i keys =
                _mm256_add_epi32(low, _mm256_mullo_epi32(high, _mm256_set1_epi32((int)MIX_HIGH)));
            for (ascii &= filter_eight(sparse_filter, shift, keys); ascii; ascii &= ascii - 1)
                suspects |= 1u << lane_of[__builtin_ctz(ascii)];
        }
        for (; suspects; suspects &= suspects - 1)
            try_position(pass, position + 4 * (size_t)__builtin_ctz(suspects));
    }
    return position;
}

/* Counts the matches in the own range, and leaves those to be listed at the start of `found`. */
static int64_t hand_over(const struct pass *pass)
{
    const struct search *search = pass->search;
    int64_t written = 0;
    for (size_t i = 0; i < pass->count; i++) {
        const struct match *match = &pass->found[i];
        const struct pattern *pattern = &pass->index->patterns[match->pattern];
        if (match->start < search->own_start || match->start >= search->own_end)
            continue;
        search->coverage[match->pattern] = 1;
        memset(search->coverage + pattern->first_byte + match->pattern_start, 1,
               match->pattern_end - match->pattern_start);
        if (search->counts[pattern->secret]++ < search->per_secret)
            pass->found[written++] = *match;
    }
    return written;
}

int64_t pudica_search(const struct index *index, struct search *search)
{
    struct pass pass = {.index = index, .search = search};
    size_t position = !search->portable && __builtin_cpu_supports("avx2") ? pass_avx2(&pass) : 0;
    for (; position + 4 <= search->size; position += 4)
        try_position(&pass, position);
    int64_t written = pass.out_of_memory ? -1 : hand_over(&pass);
    if (written > 0)
        search->matches = pass.found;
    else
        free(pass.found);
    return written;
}

void pudica_matches_free(struct match *matches)
{
    free(matches);
}
