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

/*
 * Finds the next stretch from `*from` that may hold `least` random bytes in a row, and moves
 * `*from` on. Random bytes are passed over with a chance of less than one in 10^7 for every 32.
 */
bool next_random_stretch(const uint8_t *data, uint64_t size, uint64_t least, uint64_t *from,
                         struct stretch *found);

/* The share of a sample of the data that looks random, in percent. */
EXPORT uint32_t pudica_random_share(const uint8_t *data, uint64_t size);

#define SEGMENT_LIMBS 8192
#define EXPANSION_BITS (64 * SEGMENT_LIMBS)

/* A prime p, and how its multiples may be written. */
struct multiples {
    /* floor(c * 2^(EXPANSION_BITS + 120) / p), little-endian in EXPANSION_BITS / 8 + 16 bytes */
    const uint8_t *expansion;
    uint32_t least_bits, most_bits; /* of a multiple; at most EXPANSION_BITS / 12 */
    uint32_t limb_bits, limb_size, most_significant_first;
};

/* Each of these returns how many stretches it wrote. */

/* Stretches that are most likely a multiple of p. */
EXPORT uint64_t pudica_find_multiples(const uint8_t *data, uint64_t size,
                                      const struct multiples *wanted, struct stretch *found,
                                      uint64_t room);

/* Whole runs of `least` to `most` hexadecimal digits. */
EXPORT uint64_t pudica_find_digits(const uint8_t *data, uint64_t size, uint64_t least,
                                   uint64_t most, struct stretch *found, uint64_t room);

/* ChaCha20's sixteen words after its rounds, with the 32 bytes of each one's key in `keys`. */
EXPORT uint64_t pudica_find_chacha_states(const uint8_t *data, uint64_t size, uint8_t *keys,
                                          struct stretch *found, uint64_t room);

#endif
