/*
 * Scores a hit. An exact run is worth its secret bits. Past a wrong byte the score is a
 * log-likelihood ratio, of "a copy with one bit in ten flipped" against "unrelated data".
 * Either way, unrelated data reaches a score of s bits with a probability of at most 2^-s.
 */
#include <immintrin.h>

#include "scan.h"

#define UNIT 32         /* scores are in 1/32 bit */
#define RIGHT_BIT 27    /* log2(2 * 0.9) */
#define WRONG_BIT (-75) /* log2(2 * 0.1) */
#define GIVE_UP (28 * UNIT)
/* What a damaged tail must add to a match that stands without it. */
#define CONVINCING (20 * UNIT)
#define DAMAGE_MARGIN 2   /* bits: looking for damaged copies too is a second chance to err */
#define MAX_LINE_BREAK 24 /* bytes, with indentation */

/* A walk away from the window. Positions name the next byte to compare. */
struct walk {
    ptrdiff_t data, pattern;
    int score;
    uint32_t flipped_bits, line_breaks;
};

struct side {
    struct walk exact; /* its score is plain bits */
    struct walk best;  /* its score is the gain over `exact`, in units */
    bool reached_edge;
};

/* Bytes of line break at `at`: white space, escaped newlines and UTF-16's zeros between them. */
static ptrdiff_t line_break(const struct search *search, ptrdiff_t at, int step)
{
    ptrdiff_t length = 0;
    bool spaced = false;
    while (length < MAX_LINE_BREAK) {
        ptrdiff_t here = at + length * step, next = here + step;
        if (here < 0 || (size_t)here >= search->size)
            break;
        uint8_t byte = search->data[here];
        if (byte == '\n' || byte == '\r' || byte == ' ' || byte == '\t') {
            spaced = true;
            length++;
            /* In UTF-16 the zero that follows a character goes with it. */
            length += step > 0 && (size_t)next < search->size && search->data[next] == 0;
            length += step < 0 && next >= 0 && search->data[next] == 0;
            continue;
        }
        if (next < 0 || (size_t)next >= search->size)
            break;
        uint8_t first = search->data[step > 0 ? here : next];
        uint8_t second = search->data[step > 0 ? next : here];
        if (first != '\\' || (second != 'n' && second != 'r'))
            break;
        spaced = true;
        length += 2;
    }
    return spaced ? length : 0;
}

/* Without the instruction, which not every CPU has, the builtin is a call. */
#define ONES_2(n) n, n + 1, n + 1, n + 2
#define ONES_4(n) ONES_2(n), ONES_2(n + 1), ONES_2(n + 1), ONES_2(n + 2)
#define ONES_6(n) ONES_4(n), ONES_4(n + 1), ONES_4(n + 1), ONES_4(n + 2)
static const uint8_t ones_in[256] = {ONES_6(0), ONES_6(1), ONES_6(1), ONES_6(2)};

/* Moves over a line break if there is one. Returns the bits that differ, or -1 at an end. */
static inline __attribute__((always_inline)) int
compare(const struct pattern *pattern, const struct search *search, struct walk *walk, int step)
{
    if (walk->pattern < 0 || walk->pattern >= pattern->size || walk->data < 0 ||
        (size_t)walk->data >= search->size)
        return -1;
    uint8_t wanted = pattern->bytes[walk->pattern], found = search->data[walk->data];
    /* Walking backwards, the n of an escaped newline comes first and may look like a match. */
    if (pattern->flags & PATTERN_WRAPS &&
        (wanted != found || (step < 0 && walk->data > 0 && search->data[walk->data - 1] == '\\'))) {
        ptrdiff_t skipped = line_break(search, walk->data, step),
                  next = walk->data + skipped * step;
        if (skipped && next >= 0 && (size_t)next < search->size && search->data[next] == wanted) {
            walk->data = next;
            walk->line_breaks++;
            return 0;
        }
    }
    return ones_in[wanted ^ found];
}

static inline __attribute__((always_inline)) struct side
walk_side(const struct pattern *pattern, const struct search *search, struct walk walk, int step)
{
    struct side side = {.exact = walk};
    int wrong;
    while ((wrong = compare(pattern, search, &walk, step)) == 0) {
        int weight = pattern->weights[walk.pattern];
        walk.score += weight, walk.data += step, walk.pattern += step;
        /* A match never starts or ends on a public byte. */
        if (weight)
            side.exact = walk;
    }
    side.reached_edge = walk.pattern < 0;

    side.best = side.exact;
    side.best.score = walk.score = 0;
    for (; wrong >= 0 && walk.score > side.best.score - GIVE_UP;
         wrong = compare(pattern, search, &walk, step)) {
        walk.score += RIGHT_BIT * (pattern->weights[walk.pattern] - wrong) + WRONG_BIT * wrong;
        walk.flipped_bits += (uint32_t)wrong, walk.data += step, walk.pattern += step;
        if (walk.score > side.best.score)
            side.best = walk;
    }
    return side;
}

static void drop_damaged_tail(struct side *side)
{
    side->best = side->exact;
    side->best.score = 0;
}

bool extend(const struct index *index, const struct search *search, struct hit hit,
            struct match *match)
{
    const struct pattern *pattern = &index->patterns[hit.pattern];
    /* Start on a secret byte, so that neither side is left standing on a public one. */
    ptrdiff_t data = (ptrdiff_t)hit.position, at = hit.pattern_position;
    while (!pattern->weights[at])
        data++, at++;
    if ((size_t)data >= search->size || search->data[data] != pattern->bytes[at])
        return false;
    struct side right = walk_side(pattern, search, (struct walk){data, at, 0, 0, 0}, 1);
    struct side left = walk_side(pattern, search, (struct walk){data - 1, at - 1, 0, 0, 0}, -1);
    if (pattern->flags & PATTERN_ANCHORED && !left.reached_edge)
        return false;

    int exact = left.exact.score + right.exact.score, required = search->required[hit.pattern];
    bool stands = exact >= required || (uint32_t)exact == pattern->total_bits;
    if (stands && left.best.score < CONVINCING)
        drop_damaged_tail(&left);
    if (stands && right.best.score < CONVINCING)
        drop_damaged_tail(&right);
    int damaged = (exact * RIGHT_BIT + left.best.score + right.best.score) / UNIT - DAMAGE_MARGIN;
    if (!stands && damaged < required)
        return false;

    *match = (struct match){
        .start = (uint64_t)(left.best.data + 1),
        .end = (uint64_t)right.best.data,
        .pattern = hit.pattern,
        .pattern_start = (uint32_t)(left.best.pattern + 1),
        .pattern_end = (uint32_t)right.best.pattern,
        .bits = exact > damaged ? exact : damaged,
        .flipped_bits = left.best.flipped_bits + right.best.flipped_bits,
        .line_breaks = left.best.line_breaks + right.best.line_breaks,
    };
    return true;
}

#define SIDE 32 /* bytes that is_hopeless looks at, each way */
_Static_assert(SIDE <= PADDING, "it reads past the ends of a pattern");

struct outlook {
    int sum, gains; /* of the bytes' scores, and of the positive ones, in units */
    bool has_space; /* or anything else that could start a line break */
};

AVX2 static inline int sum_of(__m256i words)
{
    __m256i pairs = _mm256_madd_epi16(words, _mm256_set1_epi16(1));
    __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
    sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0x4e));
    return _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0xb1)));
}

/* Scores SIDE bytes as walk_side would, were they all inside the pattern and no line broken. */
AVX2 static inline struct outlook look(const uint8_t *at, const struct pattern *pattern,
                                       ptrdiff_t from)
{
    __m256i data = _mm256_loadu_si256((const __m256i *)at);
    __m256i flips = data ^ _mm256_loadu_si256((const __m256i *)(pattern->bytes + from));
    __m256i weights = _mm256_loadu_si256((const __m256i *)(pattern->weights + from));
    __m256i nibble = _mm256_set1_epi8(15), zero = _mm256_setzero_si256();
    __m256i ones = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)ones_in));
    __m256i wrong =
        _mm256_add_epi8(_mm256_shuffle_epi8(ones, flips & nibble),
                        _mm256_shuffle_epi8(ones, _mm256_srli_epi16(flips, 4) & nibble));
    __m256i worth =
        _mm256_unpacklo_epi8(_mm256_set1_epi8(RIGHT_BIT), _mm256_set1_epi8(WRONG_BIT - RIGHT_BIT));
    __m256i low = _mm256_maddubs_epi16(_mm256_unpacklo_epi8(weights, wrong), worth);
    __m256i high = _mm256_maddubs_epi16(_mm256_unpackhi_epi8(weights, wrong), worth);
    /* Tabs and line ends are 9 to 13. */
    __m256i past_tab = _mm256_sub_epi8(data, _mm256_set1_epi8('\t'));
    __m256i spaces = _mm256_cmpeq_epi8(_mm256_subs_epu8(past_tab, _mm256_set1_epi8(4)), zero) |
                     _mm256_cmpeq_epi8(data, _mm256_set1_epi8(' ')) |
                     _mm256_cmpeq_epi8(data, _mm256_set1_epi8('\\'));
    return (struct outlook){
        sum_of(_mm256_add_epi16(low, high)),
        sum_of(_mm256_add_epi16(_mm256_max_epi16(low, zero), _mm256_max_epi16(high, zero))),
        _mm256_movemask_epi8(spaces) != 0,
    };
}

/*
 * If each side loses GIVE_UP within SIDE bytes, or the pattern ends there, so do the walks. Then no
 * match is worth more than the positive scores among those bytes, and an exact bit scores
 * RIGHT_BIT.
 */
AVX2 bool is_hopeless(const struct index *index, const struct search *search, struct hit hit)
{
    const struct pattern *pattern = &index->patterns[hit.pattern];
    ptrdiff_t at = hit.pattern_position;
    size_t position = hit.position;
    while (!pattern->weights[at])
        position++, at++;
    if (position <= SIDE || position + SIDE >= search->size)
        return false;
    const uint8_t *data = search->data + position;
    struct outlook left = look(data - SIDE, pattern, at - SIDE), right = look(data, pattern, at);
    if (pattern->flags & PATTERN_WRAPS &&
        (left.has_space || right.has_space || data[-SIDE - 1] == '\\'))
        return false;
    int required = search->required[hit.pattern], whole = (int)pattern->total_bits;
    return (left.sum <= -GIVE_UP || at <= SIDE) &&
           (right.sum <= -GIVE_UP || at + SIDE >= pattern->size) &&
           left.gains + right.gains < RIGHT_BIT * (required < whole ? required : whole);
}
