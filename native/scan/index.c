/* Builds the tables that lead from a window of the data to the patterns that have it. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "scan.h"

/* A window with fewer secret bits would match ordinary data too often. */
#define MIN_WINDOW_BITS 16
/* A small filter stays in the cache; a full one lets everything through. */
#define MIN_FILTER_LOG 12
#define WINDOWS_PER_FILTER_WORD 2
/* Past this, one that is half as large and twice as full is as fast. */
#define LARGE_FILTER_LOG 20
#define MIN_BUCKET_LOG 16 /* so that a bucket and a tag make up a whole hash */
#define WINDOWS_PER_BUCKET 8
#define BATCH 512 /* windows whose accesses to a table overlap */
#define AHEAD 16
#define HUGE_PAGE (2 << 20)

static inline uint32_t width_of(const struct pattern *pattern)
{
    return pattern->flags & PATTERN_SPARSE ? 8 : 4;
}

static inline uint32_t byte_sum(uint32_t word)
{
    word = (word & 0xff00ff) + (word >> 8 & 0xff00ff);
    return (word + (word >> 16)) & 0xffff;
}

static inline bool has_bits(const struct pattern *pattern, uint32_t position, uint32_t width,
                            uint32_t least)
{
    const uint8_t *bytes = pattern->bytes + position, *weights = pattern->weights + position;
    uint32_t bits = byte_sum(load32(weights)) + (width == 8 ? byte_sum(load32(weights + 4)) : 0);
    uint32_t run = *bytes * 0x01010101u;
    return bits >= least && (load32(bytes) != run || load32(bytes + width - 4) != run);
}

static inline bool is_indexed(const struct pattern *pattern, uint32_t position, uint32_t width)
{
    if (pattern->flags & PATTERN_SAMPLED && position % 32 >= 8)
        return false;
    /* Fewer windows mean fewer false hits; a whole limb is still seen at any alignment. */
    if (pattern->flags & PATTERN_THINNED && width == 4 && position % 8 >= 4 &&
        has_bits(pattern, position - 4, width, MIN_WINDOW_BITS))
        return false;
    if (has_bits(pattern, position, width, MIN_WINDOW_BITS))
        return true;
    /* In "0xab, 0xcd" only every sixth window has enough, and the stride meets none at odd offsets.
     */
    return width == 8 && position && has_bits(pattern, position, width, MIN_WINDOW_BITS - 4) &&
           has_bits(pattern, position - 1, width, MIN_WINDOW_BITS);
}

static inline uint32_t hash_at(const uint8_t *at, uint32_t width)
{
    return key_hash(width == 8 ? sparse_key(load32(at), load32(at + 4)) : load32(at));
}

/* Goes through the windows of one width, the last pattern's first. */
struct cursor {
    uint32_t patterns_left, position;
    uint32_t places[BATCH], hashes[BATCH];
};

/* Lists the next windows, and returns how many. */
static inline __attribute__((always_inline)) size_t list_as(const struct index *index,
                                                            uint32_t width, struct cursor *cursor)
{
    size_t count = 0;
    for (; cursor->patterns_left; cursor->patterns_left--, cursor->position = 0) {
        const struct pattern pattern = index->patterns[cursor->patterns_left - 1];
        if (width_of(&pattern) != width)
            continue;
        for (uint32_t position = cursor->position; position + width <= pattern.size; position++) {
            if (count == BATCH) {
                cursor->position = position;
                return count;
            }
            if (!is_indexed(&pattern, position, width))
                continue;
            cursor->places[count] = (uint32_t)(pattern.bytes - index->bytes) + position;
            cursor->hashes[count++] = hash_at(pattern.bytes + position, width);
        }
    }
    return count;
}

static size_t list_windows(const struct index *index, uint32_t width, struct cursor *cursor)
{
    return width == 8 ? list_as(index, 8, cursor) : list_as(index, 4, cursor);
}

static int log_for(size_t windows, size_t per_place, int least)
{
    while (windows > per_place << least)
        least++;
    return least;
}

/* Tables are read at random, so large ones would miss the TLB at nearly every access. */
static void *new_zeros(size_t size)
{
    if (size < HUGE_PAGE)
        return calloc(1, size + 1);
    size = (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    void *memory = aligned_alloc(HUGE_PAGE, size);
    if (!memory)
        return NULL;
    madvise(memory, size, MADV_HUGEPAGE);
    return memset(memory, 0, size);
}

static bool make_table(struct table *table, size_t windows)
{
    int filter_log = log_for(windows, WINDOWS_PER_FILTER_WORD, MIN_FILTER_LOG);
    filter_log -= filter_log > LARGE_FILTER_LOG;
    int bucket_log = log_for(windows, WINDOWS_PER_BUCKET, MIN_BUCKET_LOG);
    table->filter_shift = 32 - filter_log, table->bucket_shift = 32 - bucket_log;
    table->filter = new_zeros(sizeof(uint32_t) << filter_log);
    table->buckets = new_zeros((sizeof(uint32_t) << bucket_log) + sizeof(uint32_t));
    table->windows = new_zeros(sizeof(struct window) * windows);
    return table->filter && table->buckets && table->windows;
}

/* A counting sort by bucket. Each is filled from its end, so earlier patterns come first. */
static bool fill_table(struct index *index, uint32_t width)
{
    struct cursor cursor = {.patterns_left = index->count};
    size_t windows = 0, count;
    while ((count = list_windows(index, width, &cursor)))
        windows += count;
    if (!make_table(&index->tables[width == 8], windows))
        return false;
    const struct table table = index->tables[width == 8];

    for (cursor.patterns_left = index->count; (count = list_windows(index, width, &cursor));)
        for (size_t i = 0; i < count; i++) {
            uint32_t hash = cursor.hashes[i], later = cursor.hashes[(i + AHEAD) % BATCH];
            __builtin_prefetch(&table.filter[later >> table.filter_shift], 1);
            __builtin_prefetch(&table.buckets[later >> table.bucket_shift], 1);
            table.filter[hash >> table.filter_shift] |= filter_bits(hash);
            table.buckets[hash >> table.bucket_shift]++;
        }
    for (size_t i = 0; i <= UINT32_MAX >> table.bucket_shift; i++)
        table.buckets[i + 1] += table.buckets[i];
    for (cursor.patterns_left = index->count; (count = list_windows(index, width, &cursor));) {
        uint32_t slots[BATCH];
        for (size_t i = 0; i < count; i++) {
            uint32_t later = cursor.hashes[(i + AHEAD) % BATCH];
            __builtin_prefetch(&table.buckets[later >> table.bucket_shift], 1);
            slots[i] = --table.buckets[cursor.hashes[i] >> table.bucket_shift];
            __builtin_prefetch(&table.windows[slots[i]], 1);
        }
        for (size_t i = 0; i < count; i++)
            table.windows[slots[i]] = (struct window){cursor.places[i], (uint16_t)cursor.hashes[i]};
    }
    return true;
}

struct index *pudica_index_new(const uint8_t *bytes, const uint8_t *weights,
                               const struct pattern_entry *entries, uint32_t count)
{
    struct index *index = calloc(1, sizeof *index + count * sizeof(struct pattern));
    if (!index)
        return NULL;
    index->bytes = bytes, index->count = count;
    size_t size = PADDING;
    for (uint32_t i = 0; i < count; i++) {
        struct pattern_entry entry = entries[i];
        uint32_t bits = 0;
        for (uint32_t position = 0; position < entry.size; position++)
            bits += weights[entry.weights + position];
        index->patterns[i] = (struct pattern){bytes + entry.start, weights + entry.weights,
                                              entry.size,          entry.secret,
                                              entry.flags,         bits};
        size += entry.size;
    }
    index->landmarks = malloc((size / LANDMARK_STEP + 1) * sizeof *index->landmarks);
    if (!index->landmarks || !fill_table(index, 4) || !fill_table(index, 8)) {
        pudica_index_free(index);
        return NULL;
    }
    size_t mark = 0, end = PADDING;
    for (uint32_t i = 0; i < count; i++)
        for (end += entries[i].size; mark * LANDMARK_STEP < end; mark++)
            index->landmarks[mark] = i;
    return index;
}

void pudica_index_free(struct index *index)
{
    for (struct table *table = index->tables; table < index->tables + 2; table++)
        free(table->filter), free(table->buckets), free(table->windows);
    free(index->landmarks);
    free(index);
}
