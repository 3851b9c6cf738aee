/*
 * Finds multiples of primes, of any length and at any offset, with one product for each limb.
 *
 * x is a multiple of a prime p just if c * x / p is whole. Modulo 1, that quotient is the sum of
 * x's limbs, each times a piece of the binary expansion of c / p. Shifting x changes nothing, so
 * one running sum serves every start: a multiple lies between two limbs at which the sum is the
 * same.
 *
 * That costs time for each prime, so one pass for all of them first picks the stretches to sum.
 */
#include <emmintrin.h>
#include <string.h>

#include "numbers.h"

#define SEGMENT_LIMBS 8192
#define BUCKET_BITS 14
/* In 2^-64: more than the cut-off ends of the pieces, times the limbs, can add up to. */
#define TOLERANCE (1 << 21)

typedef unsigned __int128 fraction;

struct hunt {
    const uint8_t *data;
    uint64_t size;
    const struct multiples *wanted;
    struct multiple *found;
    uint64_t count, room;
    uint64_t searched[MAX_LAYOUTS][8]; /* up to where, for each offset within a limb */
    /*
     * Sums are numbered on from one segment to the next, so that the table is never cleared. With
     * 16 bits it fits the L1 cache. A number that has wrapped only leads to a sum that differs.
     */
    uint16_t first; /* the number of the next segment's first sum */
    uint16_t latest[1 << BUCKET_BITS];
    uint16_t distances[SEGMENT_LIMBS + 1 + 64]; /* to the sum that was in the bucket before */
    uint64_t sums[SEGMENT_LIMBS + 1];           /* each of the limbs before it */
    uint16_t near[SEGMENT_LIMBS + 1];
};

/* Some limbs in a row, to be searched for one prime. */
struct segment {
    uint64_t start;
    uint32_t limbs, overlap; /* a multiple counts if it ends after the first `overlap` limbs */
    uint32_t least, most;    /* limbs in a multiple */
    uint32_t prime, layout;
};

static inline uint64_t limb_at(const uint8_t *at, uint32_t size)
{
    return size == 1 ? *at : size == 4 ? load32(at) : load64(at);
}

/* Reports the shortest multiple that ends at a sum. It has no zero limb at either end. */
static inline void look_back(struct hunt *hunt, const struct segment *segment, uint32_t end,
                             uint32_t size)
{
    const uint8_t *data = hunt->data + segment->start;
    if (end <= segment->overlap || !limb_at(data + (end - 1) * size, size))
        return;
    for (uint32_t start = end;;) {
        uint32_t before = start - hunt->distances[start];
        if (before >= start || end - 1 - before > segment->most)
            return;
        start = before;
        if (hunt->sums[start] - hunt->sums[end] <= TOLERANCE && end - 1 - start >= segment->least &&
            limb_at(data + start * size, size)) {
            if (hunt->count++ < hunt->room)
                hunt->found[hunt->count - 1] =
                    (struct multiple){segment->start + start * size, segment->start + end * size,
                                      segment->prime, segment->layout};
            return;
        }
    }
}

/* Lists the sums that share their bucket with a recent one, which few do. Returns how many. */
static inline size_t list_near_sums(struct hunt *hunt, const struct segment *segment)
{
    const __m128i furthest = _mm_set1_epi16((short)(segment->most + 1)), zero = {0};
    size_t count = 0;
    memset(&hunt->distances[segment->limbs + 1], 0xff, 64 * sizeof *hunt->distances);
    for (uint32_t from = 1; from <= segment->limbs; from += 64) {
        const __m128i *at = (const __m128i *)&hunt->distances[from];
        uint64_t near = 0;
#pragma GCC unroll 4
        for (int shift = 0; shift < 64; shift += 16, at += 2) {
            __m128i low = _mm_cmpeq_epi16(_mm_subs_epu16(_mm_loadu_si128(at), furthest), zero);
            __m128i high = _mm_cmpeq_epi16(_mm_subs_epu16(_mm_loadu_si128(at + 1), furthest), zero);
            near |= (uint64_t)_mm_movemask_epi8(_mm_packs_epi16(low, high)) << shift;
        }
        /* Five at a time, there or not: a branch for each could not be predicted. */
        do {
#pragma GCC unroll 5
            for (int turn = 0; turn < 5; turn++, near &= near - 1) {
                hunt->near[count] = (uint16_t)(from + (uint32_t)__builtin_ctzll(near | 1ull << 63));
                count += near != 0;
            }
        } while (near);
    }
    return count;
}

static inline void look_back_from_all(struct hunt *hunt, const struct segment *segment,
                                      uint32_t size)
{
    for (size_t i = 0, count = list_near_sums(hunt, segment); i < count; i++) {
        uint32_t end = hunt->near[i], distance = hunt->distances[end];
        uint32_t start = distance <= end ? end - distance : 0;
        /* Mostly that sum is another, and the one before it is too far. */
        if (hunt->sums[start] - hunt->sums[end] <= TOLERANCE ||
            distance + hunt->distances[start] <= segment->most + 1)
            look_back(hunt, segment, end, size);
    }
}

/* The limb times the 120 bits of the expansion from bit `shift` at `at`, modulo 1, in 2^-64. */
static inline uint64_t term(uint64_t limb, uint32_t bits, const uint8_t *at, unsigned shift)
{
    if (bits == 8)
        return load64(at + 7) * limb;
    if (bits == 32)
        return load64(at + 7) * limb + (load32(at + 3) * limb >> 32);
    fraction piece;
    memcpy(&piece, at, sizeof piece);
    return (uint64_t)((piece >> shift << 8) * limb >> 64);
}

static inline __attribute__((always_inline)) void
search_segment_as(struct hunt *hunt, const struct segment *segment, struct limbs layout)
{
    const uint8_t *data = hunt->data + segment->start;
    const uint8_t *expansion = hunt->wanted->primes[segment->prime].expansion;
    const size_t limbs = segment->limbs;
    const ptrdiff_t step = layout.most_significant_first ? layout.bits : -(ptrdiff_t)layout.bits;
    size_t place = layout.most_significant_first ? 0 : EXPANSION_BITS;
    const uint8_t *piece = expansion + place / 8;
    /* From the middle of a bucket, as a sum that returns falls a little short. */
    uint64_t sum = hunt->sums[0] = (uint64_t)1 << (63 - BUCKET_BITS);
    uint16_t number = hunt->latest[0] = hunt->first;
    hunt->distances[0] = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < limbs; i++, place += (size_t)step, piece += step / 8) {
        const uint8_t *at = layout.bits % 8 ? expansion + place / 8 : piece;
        sum += term(limb_at(data + i * layout.size, layout.size), layout.bits, at, place % 8);
        uint16_t *bucket = &hunt->latest[sum >> (64 - BUCKET_BITS)];
        hunt->sums[i + 1] = sum, hunt->distances[i + 1] = (uint16_t)(++number - *bucket),
                       *bucket = number;
    }
    hunt->first = number + 1;
    look_back_from_all(hunt, segment, layout.size);
}

/* The layouts that fill their limbs meet the most data, so each has a loop of its own. */
static void search_segment(struct hunt *hunt, const struct segment *segment)
{
    struct limbs layout = hunt->wanted->layouts[segment->layout];
    if (layout.bits == 8 && layout.most_significant_first)
        search_segment_as(hunt, segment, (struct limbs){8, 1, true});
    else if (layout.bits == 8)
        search_segment_as(hunt, segment, (struct limbs){8, 1, false});
    else if (layout.bits == 32 && layout.size == 4 && layout.most_significant_first)
        search_segment_as(hunt, segment, (struct limbs){32, 4, true});
    else
        search_segment_as(hunt, segment, layout);
}

static void search_stretch(struct hunt *hunt, uint32_t layout, uint64_t start, uint64_t end)
{
    uint32_t size = hunt->wanted->layouts[layout].size, bits = hunt->wanted->layouts[layout].bits;
    uint32_t longest =
        EXPANSION_BITS / bits < SEGMENT_LIMBS ? EXPANSION_BITS / bits : SEGMENT_LIMBS;
    for (uint32_t number = 0; number < hunt->wanted->prime_count; number++) {
        const struct prime *prime = &hunt->wanted->primes[number];
        if ((end - start) / size * bits < prime->least_bits)
            continue;
        struct segment segment = {.start = start,
                                  .least = prime->least_bits / bits / 2,
                                  .most = prime->most_bits / bits,
                                  .prime = number,
                                  .layout = layout};
        while (true) {
            uint64_t left = (end - segment.start) / size;
            segment.limbs = left < longest ? (uint32_t)left : longest;
            search_segment(hunt, &segment);
            if (segment.limbs == left)
                break;
            segment.overlap = segment.most;
            segment.start += (longest - segment.overlap) * size;
        }
    }
}

/*
 * Whether two limbs may follow each other inside a number: both fit their bits, and all but once in
 * 2^24 they differ in the top 24, which pointers and small numbers do not.
 */
static inline bool are_inner_limbs(const uint8_t *at, struct limbs layout)
{
    uint32_t size = layout.size, low_bits = layout.bits - 24;
    uint64_t first = limb_at(at, size) >> low_bits, second = limb_at(at + size, size) >> low_bits;
    return first != second && !((first | second) >> 24);
}

/* Searches the limbs in a row around `probe`, if there are enough. Returns where they end. */
static uint64_t search_partial_limbs(struct hunt *hunt, uint32_t number, uint64_t probe,
                                     uint32_t least_bits)
{
    struct limbs layout = hunt->wanted->layouts[number];
    const uint8_t *data = hunt->data;
    uint64_t width = layout.size, size = hunt->size, start = probe;
    if (!are_inner_limbs(data + probe, layout))
        return probe;
    while (start >= width && are_inner_limbs(data + start - width, layout))
        start -= width;
    while (probe + 2 * width <= size && are_inner_limbs(data + probe, layout))
        probe += width;
    if (probe - start >= (least_bits / layout.bits - 1) * width)
        search_stretch(hunt, number, start >= width ? start - width : start,
                       probe + 2 * width < size ? probe + 2 * width : size);
    return probe;
}

/* Tries each layout that leaves bits of its limbs empty, at each offset that the window allows. */
static void try_partial_limbs(struct hunt *hunt, uint64_t window, uint64_t width,
                              uint32_t least_bits)
{
    uint64_t ever_set = 0; /* by offset within eight bytes */
    for (uint64_t at = 0; at < width; at += 8)
        ever_set |= load64(hunt->data + window + at);
    if (!(~(ever_set | ever_set << 1) & 0x8080808080808080))
        return; /* every such limb has its top two bits clear */
    if (variety(hunt->data + window, width) < (width == CHUNK ? VARIETY_OF_20 : VARIETY_OF_48))
        return;
    for (uint32_t number = 0; number < hunt->wanted->layout_count; number++) {
        struct limbs layout = hunt->wanted->layouts[number];
        for (uint32_t phase = 0; layout.bits < 8 * layout.size && phase < layout.size; phase++) {
            uint64_t *searched = &hunt->searched[number][phase];
            uint64_t turned =
                phase ? ever_set >> 8 * phase | ever_set << (64 - 8 * phase) : ever_set;
            uint64_t limb = layout.size == 4 ? (uint32_t)(turned | turned >> 32) : turned;
            if (window + phase >= *searched && !(limb >> layout.bits))
                *searched = search_partial_limbs(hunt, number, window + phase, least_bits);
        }
    }
}

/* Whether the window can lie in a number of twice its width, less a byte, that fills its limbs. */
static bool is_in_noise(const struct hunt *hunt, uint64_t window, uint64_t width)
{
    if (width == CHUNK)
        return variety(hunt->data + window, CHUNK) >= VARIETY_OF_32;
    if (variety(hunt->data + window, 64) < VARIETY_OF_64)
        return false;
    /* Such a number holds one of these, which tell byte code and line tables from noise. */
    for (uint64_t at = window < 48 ? 0 : window - 48; at <= window; at += 16)
        if (at + 112 <= hunt->size && variety(hunt->data + at, 112) >= VARIETY_OF_112)
            return true;
    return false;
}

static void search_full_limbs(struct hunt *hunt, struct stretch random)
{
    for (uint32_t number = 0; number < hunt->wanted->layout_count; number++) {
        struct limbs layout = hunt->wanted->layouts[number];
        for (uint32_t phase = 0; layout.bits == 8 * layout.size && phase < layout.size; phase++)
            search_stretch(hunt, number, random.start + phase, random.end);
    }
}

uint64_t pudica_find_multiples(const uint8_t *data, uint64_t size, const struct multiples *wanted,
                               struct multiple *found, uint64_t room)
{
    struct hunt hunt;
    memset(&hunt, 0, offsetof(struct hunt, distances));
    hunt.data = data, hunt.size = size, hunt.wanted = wanted, hunt.found = found, hunt.room = room;
    uint32_t least_bits = UINT32_MAX;
    for (uint32_t i = 0; i < wanted->prime_count; i++)
        least_bits =
            wanted->primes[i].least_bits < least_bits ? wanted->primes[i].least_bits : least_bits;
    /* Wherever a multiple starts, one of these windows lies inside it. */
    uint64_t width = least_bits >= 8 * (4 * CHUNK - 1) ? 2 * CHUNK : CHUNK, searched = 0;
    /* So many bytes hold this many in whole chunks, and a stretch has one more on each side. */
    uint64_t whole =
        least_bits / 8 >= 2 * CHUNK ? ((least_bits / 8 + 1) / CHUNK - 1) * CHUNK : CHUNK;
    for (uint64_t at = 0; (at = next_dense_window(data, size, width, at)) < size; at += width) {
        try_partial_limbs(&hunt, at, width, least_bits);
        struct stretch random;
        if (at + CHUNK <= searched || !is_in_noise(&hunt, at, width) ||
            !random_stretch_at(data, size, at, &random))
            continue;
        searched = random.end;
        if (random.end - random.start >= whole + 2 * CHUNK || !random.start || random.end == size)
            search_full_limbs(&hunt, random);
    }
    return hunt.count;
}
