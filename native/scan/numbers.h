/*
 * Searches that compute on the data, for values that are in no list of patterns. They look only
 * where the data could be a large number. validators/search/engine.py mirrors these types.
 */
#ifndef PUDICA_NUMBERS_H
#define PUDICA_NUMBERS_H

#include "scan.h"

struct stretch {
    uint64_t start, end;
};

#define CHUNK 32

/* Text has no high bits, pointers have many zero bytes, and x86 code has its favourites. */
bool looks_random(const uint8_t *chunk);

/*
 * If the CHUNK bytes at `probe` look random, finds all chunks in a row around them that do, and
 * one more on each side. Random bytes end it with a chance of less than one in 10^7 for each chunk.
 */
bool random_stretch_at(const uint8_t *data, uint64_t size, uint64_t probe, struct stretch *found);

/*
 * Finds the next multiple of `width` from `from` at which `width` bytes, one or two chunks, have
 * the high bits and the few zeros of a number in any limbs. Returns `size` if there is none.
 */
uint64_t next_dense_window(const uint8_t *data, uint64_t size, uint64_t width, uint64_t from);

/* How many values the bytes have, a multiple of 16 of them. Code and tables have few. */
unsigned variety(const uint8_t *at, size_t size);

/* So many random bytes have a lower variety less than once in 10^9 times. */
#define VARIETY_OF_20 12
#define VARIETY_OF_32 20
#define VARIETY_OF_48 31
#define VARIETY_OF_64 41
#define VARIETY_OF_112 69

/* The share of a sample of the data that looks random, in percent. */
EXPORT uint32_t pudica_random_share(const uint8_t *data, uint64_t size);

#define EXPANSION_BITS (1 << 17)

struct prime {
    /* floor(c * 2^(EXPANSION_BITS + 120) / p), little-endian in EXPANSION_BITS / 8 + 16 bytes */
    const uint8_t *expansion;
    uint32_t least_bits, most_bits; /* of a multiple; at most EXPANSION_BITS / 3 */
};

/* How a number may be written: in bytes, in full words of 4, or with the top two bits clear. */
struct limbs {
    uint32_t bits, size, most_significant_first;
};

#define MAX_LAYOUTS 16

struct multiples {
    const struct prime *primes;
    const struct limbs *layouts;
    uint32_t prime_count, layout_count;
};

struct multiple {
    uint64_t start, end;
    uint32_t prime, layout;
};

/* Each of these returns how many it found. If that is more than `room`, it left some out. */

/* Stretches that are most likely a multiple of one of the primes. */
EXPORT uint64_t pudica_find_multiples(const uint8_t *data, uint64_t size,
                                      const struct multiples *wanted, struct multiple *found,
                                      uint64_t room);

/* Whole runs of `least` to `most` hexadecimal digits. `least` is 32 or more. */
EXPORT uint64_t pudica_find_digits(const uint8_t *data, uint64_t size, uint64_t least,
                                   uint64_t most, struct stretch *found, uint64_t room);

struct chacha_state {
    uint64_t start;
    uint8_t key[32];
};

/* ChaCha20's sixteen words after its rounds. */
EXPORT uint64_t pudica_find_chacha_states(const uint8_t *data, uint64_t size,
                                          struct chacha_state *found, uint64_t room);

#endif
