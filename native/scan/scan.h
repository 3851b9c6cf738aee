/*
 * Finds fragments of many patterns in one pass. validators/search/engine.py mirrors these types.
 *
 * Every window of every pattern is indexed, and the data is sampled at a stride as long as a
 * window, so any fragment of two windows less a byte is seen. A hit is then extended both ways
 * and scored by how many secret bits it covers.
 */
#ifndef PUDICA_SCAN_H
#define PUDICA_SCAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

enum pattern_flags {
    PATTERN_SPARSE = 1,   /* ASCII with few secret bits a byte: indexed by 8-byte windows */
    PATTERN_WRAPS = 2,    /* text that may be broken into lines */
    PATTERN_ANCHORED = 4, /* counts only if its first byte matches too */
    PATTERN_THINNED = 8,  /* only windows that start in the first half of a limb are indexed */
    PATTERN_SAMPLED = 16, /* only those that start in the first 8 of every 32 bytes */
};

struct pattern {
    const uint8_t *bytes;
    const uint8_t *weights; /* the number of secret bits in each byte */
    uint32_t size, secret, flags;
    uint32_t first_byte; /* its place in the coverage array */
};

struct match {
    uint64_t start, end; /* in the data */
    uint32_t pattern, pattern_start, pattern_end;
    int32_t bits; /* of evidence */
    uint32_t flipped_bits, line_breaks;
};

struct window {
    uint32_t key, pattern, position, next;
};

struct index {
    /* Bloom filters whose three bits share a word, so one gather tests eight keys. */
    uint32_t *filters[2]; /* for 4-byte and for 8-byte windows */
    uint32_t *buckets;    /* chains through `windows`; 0 ends one */
    /* They take a hash to its place in each. Both grow with the windows, or would fill up. */
    int filter_shift, bucket_shift;
    const struct pattern *patterns;
    uint32_t *total_bits;
    struct window windows[];
};

#define NOT_ASCII 0x80808080u
#define MIX 0x9e3779b1u
#define MIX_HIGH 0x85ebca6bu

static inline uint32_t sparse_key(uint32_t low, uint32_t high)
{
    return low + high * MIX_HIGH;
}

/* Folding first lets the key's high bytes reach the product's low bits. */
static inline uint32_t key_hash(uint32_t key)
{
    return (key ^ key >> 15) * MIX;
}

static inline uint32_t filter_bits(uint32_t hash)
{
    return 1u << (hash >> 2 & 31) | 1u << (hash >> 7 & 31) | 1u << (hash >> 12 & 31);
}

static inline uint32_t load32(const uint8_t *at)
{
    uint32_t value;
    __builtin_memcpy(&value, at, sizeof value);
    return value;
}

/* `patterns` must outlive the index, which is read-only and may be shared by threads. */
EXPORT struct index *pudica_index_new(const struct pattern *patterns, uint32_t count);
EXPORT void pudica_index_free(struct index *index);

struct search {
    const uint8_t *data;
    uint64_t size;
    uint64_t own_start, own_end; /* a match counts if it starts here; the rest is context */
    const int32_t *required;     /* bits of evidence, by pattern */
    uint64_t *counts;            /* by secret; added to */
    uint8_t *coverage;           /* by pattern, then by pattern byte; set to 1 where matched */
    struct match *matches;       /* set to the first `per_secret` of each secret */
    uint32_t per_secret, portable;
};

/* Returns how many matches it lists, or -1 without memory. Free them if there are any. */
EXPORT int64_t pudica_search(const struct index *index, struct search *search);
EXPORT void pudica_matches_free(struct match *matches);

/* Grows the match around a window. False if it falls short of `required` bits. */
bool extend(const struct index *index, const struct window *window, const struct search *search,
            size_t position, struct match *match);

#endif
