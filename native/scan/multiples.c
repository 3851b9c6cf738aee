/*
 * Finds multiples of a prime p, of any length and at any offset, with one product for each limb.
 *
 * x is a multiple of p just if c * x / p is whole. Modulo 1, that quotient is the sum of x's limbs,
 * each times a piece of the binary expansion of c / p. Shifting x changes nothing, so one running
 * sum serves every start: a multiple lies between two limbs at which the sum is the same.
 */
#include <string.h>

#include "numbers.h"

#define BUCKET_BITS 14
/* In 2^-64. Each piece is cut to 120 bits, which limbs of up to 60 bits magnify. */
#define TOLERANCE (1 << 14)

typedef unsigned __int128 fraction;

/* Sums are numbered on from one segment to the next, so that the table is never cleared. */
struct sums {
    const uint8_t *data;
    const struct multiples *wanted;
    struct stretch *found;
    uint64_t count, room;
    uint32_t first; /* the number of this segment's first sum */
    uint32_t latest[1 << BUCKET_BITS], earlier[SEGMENT_LIMBS];
    uint64_t values[SEGMENT_LIMBS];
};

static inline uint64_t limb_at(const uint8_t *at, uint32_t size)
{
    return size == 1 ? *at : size == 4 ? load32(at) : load32(at) | (uint64_t)load32(at + 4) << 32;
}

/* Reports the multiples that end after the first `overlap` limbs. */
static inline __attribute__((always_inline)) void
search_segment(struct sums *sums, uint64_t start, uint32_t limbs, uint32_t overlap, uint32_t size)
{
    const struct multiples *wanted = sums->wanted;
    const uint8_t *data = sums->data + start, *expansion = wanted->expansion;
    uint32_t first = sums->first, bits = size == 1 ? 8 : wanted->limb_bits;
    uint32_t least = wanted->least_bits / bits / 2, most = wanted->most_bits / bits;
    uint32_t place = wanted->most_significant_first ? 0 : EXPANSION_BITS;
    uint32_t step = wanted->most_significant_first ? bits : -bits;
    /* From the middle of a bucket, as a sum that returns falls a little short. */
    fraction sum = (fraction)1 << (127 - BUCKET_BITS), piece;
    for (uint32_t i = 0; i < limbs; i++, place += step) {
        uint64_t limb = limb_at(data + i * size, size), value = (uint64_t)(sum >> 64);
        if (!limb)
            continue;
        uint32_t *bucket = &sums->latest[value >> (64 - BUCKET_BITS)];
        sums->values[i] = value, sums->earlier[i] = *bucket, *bucket = first + i;

        memcpy(&piece, expansion + place / 8, sizeof piece);
        sum += ((size == 1 ? piece : piece >> place % 8) << 8) * limb;
        value = (uint64_t)(sum >> 64);
        uint32_t oldest = first + (i > most ? i - most : 0);
        for (uint32_t other = sums->latest[value >> (64 - BUCKET_BITS)]; other >= oldest;
             other = sums->earlier[other - first]) {
            uint32_t from = other - first;
            if (sums->values[from] - value <= TOLERANCE && i - from >= least) {
                if (i >= overlap && sums->count < sums->room)
                    sums->found[sums->count++] =
                        (struct stretch){start + from * size, start + (i + 1) * size};
                break;
            }
        }
    }
    sums->first += limbs;
}

static void search_stretch(struct sums *sums, uint64_t start, uint64_t end)
{
    uint32_t size = sums->wanted->limb_size, overlap = 0;
    while (true) {
        uint64_t left = (end - start) / size;
        uint32_t limbs = left < SEGMENT_LIMBS ? (uint32_t)left : SEGMENT_LIMBS;
        if (size == 1)
            search_segment(sums, start, limbs, overlap, 1);
        else
            search_segment(sums, start, limbs, overlap, size);
        if (limbs == left)
            return;
        overlap = sums->wanted->most_bits / sums->wanted->limb_bits;
        start += (SEGMENT_LIMBS - overlap) * size;
    }
}

/*
 * Whether two limbs may follow each other inside a number: both fit their bits, and all but once in
 * 2^24 they differ in the top 24, which pointers and small numbers do not.
 */
static inline bool are_inner_limbs(const uint8_t *at, const struct multiples *wanted)
{
    uint32_t size = wanted->limb_size, low_bits = wanted->limb_bits - 24;
    uint64_t first = limb_at(at, size) >> low_bits, second = limb_at(at + size, size) >> low_bits;
    return first != second && !((first | second) >> 24);
}

static void search_partial_limbs(struct sums *sums, uint64_t size, uint64_t phase)
{
    const struct multiples *wanted = sums->wanted;
    const uint8_t *data = sums->data;
    uint64_t width = wanted->limb_size;
    uint64_t least = (wanted->least_bits / wanted->limb_bits - 1) * width;
    for (uint64_t probe = phase; probe + 2 * width <= size; probe += least) {
        if (!are_inner_limbs(data + probe, wanted))
            continue;
        uint64_t start = probe;
        uint32_t ever_set = 0;
        while (start >= width && are_inner_limbs(data + start - width, wanted))
            start -= width, ever_set |= load32(data + start);
        while (probe + 2 * width <= size && are_inner_limbs(data + probe, wanted))
            ever_set |= load32(data + probe), probe += width;
        if (probe - start >= least && ever_set & NOT_ASCII)
            search_stretch(sums, start >= width ? start - width : start,
                           probe + 2 * width < size ? probe + 2 * width : size);
    }
}

uint64_t pudica_find_multiples(const uint8_t *data, uint64_t size, const struct multiples *wanted,
                               struct stretch *found, uint64_t room)
{
    struct sums sums;
    sums.data = data, sums.wanted = wanted, sums.found = found;
    sums.count = 0, sums.room = room, sums.first = 1;
    memset(sums.latest, 0, sizeof sums.latest);
    if (wanted->limb_bits < 8 * wanted->limb_size) {
        for (uint64_t phase = 0; phase < wanted->limb_size; phase++)
            search_partial_limbs(&sums, size, phase);
        return sums.count;
    }
    struct stretch random;
    for (uint64_t from = 0;
         next_random_stretch(data, size, wanted->least_bits / 8, &from, &random);)
        for (uint64_t phase = 0; phase < wanted->limb_size; phase++)
            search_stretch(&sums, random.start + phase, random.end);
    return sums.count;
}
