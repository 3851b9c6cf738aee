/* The pass over the data, and the merging of matches that overlap. */
#include <stdlib.h>
#include <string.h>

#include "scan.h"

#define LARGE_INDEX 4096 /* patterns */

struct pass {
    const struct index *index;
    const struct search *search;
    struct match *found; /* in order of position */
    size_t count, capacity;
    bool has_vectors, out_of_memory;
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

static inline struct hit hit_at(const struct index *index, uint32_t place, size_t position)
{
    const struct pattern *pattern = &index->patterns[index->landmarks[place / LANDMARK_STEP]];
    while (index->bytes + place >= pattern->bytes + pattern->size)
        pattern++;
    return (struct hit){(uint32_t)(pattern - index->patterns),
                        (uint32_t)(index->bytes + place - pattern->bytes), position};
}

static void try_windows(struct pass *pass, const struct table *table, size_t position,
                        uint32_t hash)
{
    if (pass->count && position + 4 <= pass->found[pass->count - 1].end)
        return;
    const uint32_t *bucket = &table->buckets[hash >> table->bucket_shift];
    struct match best = {0}, match;
    for (uint32_t i = bucket[0]; i < bucket[1]; i++) {
        if (table->windows[i].tag != (uint16_t)hash)
            continue;
        struct hit hit = hit_at(pass->index, table->windows[i].place, position);
        if (!(pass->has_vectors && is_hopeless(pass->index, pass->search, hit)) &&
            extend(pass->index, pass->search, hit, &match) &&
            (!best.end || merit(pass, &match) > merit(pass, &best)))
            best = match;
    }
    if (best.end)
        record(pass, best);
}

static inline void try_key(struct pass *pass, size_t position, uint32_t key, bool sparse)
{
    const struct table *table = &pass->index->tables[sparse];
    uint32_t hash = key_hash(key);
    if (!(filter_bits(hash) & ~table->filter[hash >> table->filter_shift]))
        try_windows(pass, table, position, hash);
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

/* Each suspect is a chain of cache misses. Stage by stage, a batch's chains overlap. */
static void fetch_ahead(const struct index *index, const struct table *table,
                        const struct suspect *suspects)
{
    for (const struct suspect *each = suspects; each->offset != NO_SUSPECT; each++)
        __builtin_prefetch(&table->windows[table->buckets[each->hash >> table->bucket_shift]]);
    if (index->count <= LARGE_INDEX)
        return;
    for (const struct suspect *each = suspects; each->offset != NO_SUSPECT; each++) {
        const uint32_t *bucket = &table->buckets[each->hash >> table->bucket_shift];
        for (uint32_t i = bucket[0]; i < bucket[1]; i++) {
            uint32_t place = table->windows[i].place;
            if (table->windows[i].tag != (uint16_t)each->hash)
                continue;
            __builtin_prefetch(&index->landmarks[place / LANDMARK_STEP]);
            __builtin_prefetch(index->bytes + place - PADDING);
            __builtin_prefetch(index->bytes + place + PADDING - 1);
        }
    }
}

/* Returns how far it got. */
AVX2 static size_t pass_avx2(struct pass *pass)
{
    const struct search *search = pass->search;
    struct suspect suspects[2][BATCH_SIZE / 4 + 1];
    size_t end = search->size / LINE * LINE;
    bool is_wide = search->may_use_avx512 && has_avx512();
    for (size_t start = 0; start < end; start += BATCH_SIZE) {
        (is_wide ? filter_batch_512
                 : filter_batch)(pass->index->tables, search->data + start,
                                 end - start < BATCH_SIZE ? end - start : BATCH_SIZE, suspects);
        for (int sparse = 0; sparse < 2; sparse++)
            fetch_ahead(pass->index, &pass->index->tables[sparse], suspects[sparse]);
        /* In the order of try_position. */
        const struct suspect *next[2] = {suspects[0], suspects[1]};
        while (next[0]->offset != NO_SUSPECT || next[1]->offset != NO_SUSPECT) {
            bool sparse = next[1]->offset < next[0]->offset;
            struct suspect suspect = *next[sparse]++;
            try_windows(pass, &pass->index->tables[sparse], start + suspect.offset, suspect.hash);
        }
    }
    return end;
}

/* Counts the matches in the own range, and leaves those to be listed at the start of `found`. */
static int64_t hand_over(const struct pass *pass)
{
    const struct index *index = pass->index;
    const struct search *search = pass->search;
    int64_t written = 0;
    for (size_t i = 0; i < pass->count; i++) {
        const struct match *match = &pass->found[i];
        const struct pattern *pattern = &index->patterns[match->pattern];
        if (match->start < search->own_start || match->start >= search->own_end)
            continue;
        search->coverage[match->pattern] = 1;
        uint8_t *covered = search->coverage + index->count + (pattern->bytes - index->bytes);
        memset(covered + match->pattern_start, 1, match->pattern_end - match->pattern_start);
        if (search->counts[pattern->secret]++ < search->per_secret)
            pass->found[written++] = *match;
    }
    return written;
}

int64_t pudica_search(const struct index *index, struct search *search)
{
    struct pass pass = {.index = index, .search = search};
    pass.has_vectors = !search->portable && has_avx2();
    size_t position = pass.has_vectors ? pass_avx2(&pass) : 0;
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
