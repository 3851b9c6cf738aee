#include <stdlib.h>
#include <string.h>

#include "scan.h"

/* A window with fewer secret bits would match ordinary data too often. */
#define MIN_WINDOW_BITS 16
/* A small filter stays in the cache; a full one lets everything through. */
#define MIN_FILTER_LOG 15
#define MAX_FILTER_LOG 20
#define WINDOWS_PER_FILTER_WORD 2

static bool distinctive(const struct pattern *pattern, uint32_t position, uint32_t width)
{
    unsigned bits = 0;
    for (uint32_t i = 0; i < width; i++)
        bits += pattern->weights[position + i];
    const uint8_t *bytes = pattern->bytes + position;
    return bits >= MIN_WINDOW_BITS && memcmp(bytes, bytes + 1, width - 1) != 0;
}

struct index *pudica_index_new(const struct pattern *patterns, uint32_t count)
{
    size_t capacity = 1;
    for (uint32_t i = 0; i < count; i++)
        capacity += patterns[i].size;
    size_t windows_size = capacity * sizeof(struct window);
    int log = MIN_FILTER_LOG;
    while (log < MAX_FILTER_LOG && capacity > (size_t)WINDOWS_PER_FILTER_WORD << log)
        log++;
    /* After the windows: the patterns' totals, two filters, and four buckets to a filter's word. */
    size_t words = (size_t)1 << log, tables_size = (count + 6 * words) * sizeof(uint32_t);
    struct index *index = calloc(1, sizeof *index + windows_size + tables_size);
    if (!index)
        return NULL;
    index->patterns = patterns;
    index->total_bits = (uint32_t *)(index->windows + capacity);
    index->filters[0] = index->total_bits + count;
    index->filters[1] = index->filters[0] + words;
    index->buckets = index->filters[1] + words;
    index->filter_shift = 32 - log;
    index->bucket_shift = 30 - log;

    /* Backwards, so that chains list earlier patterns first: those win ties. */
    uint32_t used = 0;
    for (uint32_t i = count; i-- > 0;) {
        const struct pattern *pattern = &patterns[i];
        uint32_t width = pattern->flags & PATTERN_SPARSE ? 8 : 4;
        for (uint32_t position = 0; position < pattern->size; position++) {
            index->total_bits[i] += pattern->weights[position];
            if (position + width > pattern->size || !distinctive(pattern, position, width))
                continue;
            if (pattern->flags & PATTERN_SAMPLED && position % 32 >= 8)
                continue;
            /* Fewer windows mean fewer false hits; a whole limb is still seen at any alignment. */
            if (pattern->flags & PATTERN_THINNED && width == 4 && position % 8 >= 4 &&
                distinctive(pattern, position - 4, width))
                continue;
            const uint8_t *bytes = pattern->bytes + position;
            uint32_t key =
                width == 8 ? sparse_key(load32(bytes), load32(bytes + 4)) : load32(bytes);
            uint32_t hash = key_hash(key), *bucket = &index->buckets[hash >> index->bucket_shift];
            index->filters[width == 8][hash >> index->filter_shift] |= filter_bits(hash);
            index->windows[++used] = (struct window){key, i, position, *bucket};
            *bucket = used;
        }
    }
    return index;
}

void pudica_index_free(struct index *index)
{
    free(index);
}
