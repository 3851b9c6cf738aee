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

/* A pattern as it is handed over. */
struct pattern_entry {
    uint32_t start, weights; /* where each starts. Patterns lie in a row, but may share weights. */
    uint32_t size, secret, flags;
};

struct pattern {
    const uint8_t *bytes;
    const uint8_t *weights; /* the number of secret bits in each byte */
    uint32_t size, secret, flags, total_bits;
};

struct match {
    uint64_t start, end; /* in the data */
    uint32_t pattern, pattern_start, pattern_end;
    int32_t bits; /* of evidence */
    uint32_t flipped_bits, line_breaks;
};

struct __attribute__((packed)) window {
    uint32_t place; /* among the bytes of all patterns */
    uint16_t tag;   /* the low half of its hash; its bucket gives the rest */
};

/* The windows of one width. The filter and the buckets grow with them, or would fill up. */
struct table {
    uint32_t *filter;       /* a Bloom filter whose four bits share a word: one load tests a key */
    uint32_t *buckets;      /* where each starts in `windows`, and the last one ends */
    struct window *windows; /* in each bucket, those of earlier patterns first */
    int filter_shift, bucket_shift; /* they take a hash to its place in each */
};

#define PADDING 32       /* readable bytes before the first pattern and after the last */
#define LANDMARK_STEP 64 /* bytes */

struct index {
    struct table tables[2]; /* of 4-byte and of 8-byte windows */
    const uint8_t *bytes;
    uint32_t *landmarks; /* the pattern that holds every LANDMARK_STEP-th byte */
    uint32_t count;
    struct pattern patterns[];
};

#define AVX2 __attribute__((target("avx2,bmi,popcnt")))

static inline bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("popcnt");
}

#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vl,bmi,popcnt")))

/* VBMI2 is not used: the CPUs before it slow their clock for 512-bit products. */
static inline bool has_avx512(void)
{
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vbmi2");
}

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

/* One bit in each byte. The keys of a word share their hash's top, so it is mixed again. */
static inline uint32_t filter_bits(uint32_t hash)
{
    uint32_t picks = hash * MIX_HIGH;
    return 1u << (picks >> 5 & 7) | 0x100u << (picks >> 13 & 7) | 0x10000u << (picks >> 21 & 7) |
           0x1000000u << (picks >> 29);
}

static inline uint32_t load32(const uint8_t *at)
{
    uint32_t value;
    __builtin_memcpy(&value, at, sizeof value);
    return value;
}

static inline uint64_t load64(const uint8_t *at)
{
    return load32(at) | (uint64_t)load32(at + 4) << 32;
}

/*
 * `bytes` and `weights` have PADDING on each side, and must outlive the index.
 * It is read-only and may be shared by threads.
 */
EXPORT struct index *pudica_index_new(const uint8_t *bytes, const uint8_t *weights,
                                      const struct pattern_entry *entries, uint32_t count);
EXPORT void pudica_index_free(struct index *index);

struct search {
    const uint8_t *data;
    uint64_t size;
    uint64_t own_start, own_end; /* a match counts if it starts here; the rest is context */
    const int32_t *required;     /* bits of evidence, by pattern */
    uint64_t *counts;            /* by secret; added to */
    uint8_t *coverage;           /* by pattern, then by pattern byte; set to 1 where matched */
    struct match *matches;       /* set to the first `per_secret` of each secret */
    uint32_t per_secret, portable, may_use_avx512;
};

/* Returns how many matches it lists, or -1 without memory. Free them if there are any. */
EXPORT int64_t pudica_search(const struct index *index, struct search *search);
EXPORT void pudica_matches_free(struct match *matches);

#define LINE 64
#define BATCH_SIZE (256 * LINE) /* so that even few suspects' cache misses overlap */
#define NO_SUSPECT UINT32_MAX

/* A window of the data that has passed a filter. */
struct suspect {
    uint32_t offset, hash;
};

/*
 * Lists each table's suspects in a batch of whole lines, by offset, and ends each list with
 * NO_SUSPECT. They are the windows that try_position would look up.
 */
AVX2 void filter_batch(const struct table tables[2], const uint8_t *data, size_t size,
                       struct suspect suspects[2][BATCH_SIZE / 4 + 1]);
AVX512 void filter_batch_512(const struct table tables[2], const uint8_t *data, size_t size,
                             struct suspect suspects[2][BATCH_SIZE / 4 + 1]);

/* A window of a pattern, and where the data has it. */
struct hit {
    uint32_t pattern, pattern_position;
    size_t position;
};

/* Grows the match around a hit. False if it falls short of `required` bits. */
bool extend(const struct index *index, const struct search *search, struct hit hit,
            struct match *match);

/* True only if `extend` would fail, which it can tell far sooner for most chance hits. */
AVX2 bool is_hopeless(const struct index *index, const struct search *search, struct hit hit);

#endif
