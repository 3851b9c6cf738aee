/*
 * The operation of crt.c, with its blinding and its check, on both primes at once.
 * Each way out wipes ZMM16 to ZMM31: pudica_transact cannot, as it runs on CPUs without them too.
 */
#include "crt.h"
#include "split.h"

enum slot { POWER, UNBLINDER };

/* Before the table is built and after its last use, its entries hold these. It has at least 8. */
enum temporary { DIFFERENCE, INPUT, ONE, R_SQUARED, R_SHIFTED, WORDS, RESULT, BYTES };

static limb *slot(struct pudica_workspace *w, enum slot which)
{
    return w->state + which * w->pairs.lanes;
}

static limb *entry(struct pudica_workspace *w, size_t index)
{
    return w->table + index * w->pairs.lanes;
}

/* The key has 2^(128n) modulo each prime, which suits 64-bit limbs. This R is larger. */
static void make_constants(struct pudica_workspace *w)
{
    const struct pudica_pair_field *f = &w->pairs;
    size_t prime_bits = 64 * w->n, r_bits = 52 * PUDICA_PAIR_LIMBS(w->n);
    limb *r_squared = entry(w, R_SQUARED);

    pudica_pair_power_of_two(f, entry(w, ONE), 0);
    pudica_pair_from_words(f, r_squared, pudica_part(w, PART_R_SQUARED_P),
                           pudica_part(w, PART_R_SQUARED_Q));
    pudica_pair_sqr(f, r_squared, r_squared);
    pudica_pair_power_of_two(f, w->pair_scratch, 4 * (r_bits - prime_bits));
    pudica_pair_mul(f, r_squared, r_squared, w->pair_scratch);
    pudica_pair_power_of_two(f, w->pair_scratch, prime_bits);
    pudica_pair_mul(f, entry(w, R_SHIFTED), r_squared, w->pair_scratch); /* R * 2^prime_bits */
}

/* out = wide * R, for any `wide` of 2n words. */
static void enter(struct pudica_workspace *w, limb *out, const limb *wide)
{
    const struct pudica_pair_field *f = &w->pairs;
    pudica_pair_from_words(f, out, wide + w->n, wide + w->n);
    pudica_pair_mul(f, out, out, entry(w, R_SHIFTED));
    pudica_pair_from_words(f, w->pair_scratch, wide, wide);
    pudica_pair_add_multiple(f, out, 1, w->pair_scratch);
    pudica_pair_add_multiple(f, out + 1, 1, w->pair_scratch + 1);
    pudica_pair_mul(f, out, out, entry(w, R_SQUARED));
}

static void enter_input(struct pudica_workspace *w, limb *out)
{
    pudica_from_bytes(entry(w, WORDS), w->bound.order.input, 2 * w->n);
    enter(w, out, entry(w, WORDS));
}

/* a = a / R, below the prime. */
static void leave(struct pudica_workspace *w, limb *a)
{
    pudica_pair_mul(&w->pairs, a, a, entry(w, ONE));
    pudica_pair_normalise(&w->pairs, a);
}

static void start(struct pudica_workspace *w)
{
    const struct pudica_pair_field *f = &w->pairs;
    limb *u = slot(w, UNBLINDER), *r = w->pair_scratch, *random = entry(w, WORDS);

    make_constants(w);
    enter_input(w, u);
    pudica_blinding_value(w, 0, random);
    pudica_blinding_value(w, 1, random + w->n);
    pudica_pair_from_words(f, r, random, random + w->n);
    pudica_pair_pow_public(f, entry(w, 0), r, w->e - 1);
    pudica_pair_mul(f, u, u, entry(w, 0));

    pudica_pair_mul(f, entry(w, 0), entry(w, R_SQUARED), entry(w, ONE));
    pudica_pair_mul(f, entry(w, 1), u, r);
    for (size_t i = 2; i < (size_t)1 << pudica_window(w); i += 2) {
        pudica_pair_sqr(f, entry(w, i), entry(w, i / 2));
        pudica_pair_mul(f, entry(w, i + 1), entry(w, i), entry(w, 1));
    }
    pudica_copy(slot(w, POWER), entry(w, 0), f->lanes);
}

void pudica_crt_ifma_advance(struct pudica_workspace *w, size_t first, size_t end)
{
    struct pudica_pair_field *f = &w->pairs;
    size_t bits = pudica_units_per_prime(w), window = pudica_window(w);
    limb *power = w->state;

    pudica_pair_field_init(f, pudica_part(w, PART_P), pudica_part(w, PART_Q), w->n);
    if (first == 0)
        start(w);
    for (size_t done = (first + 1) / 2; 2 * done < end; done++) {
        size_t bit = bits - 1 - done;
        pudica_pair_sqr(f, power, power);
        if (window == 4 ? bit % 4 == 0 : bit % 3 == 0) {
            uint64_t chosen[2] = {(uint64_t)1 << pudica_exponent_window(w, 0, bit),
                                  (uint64_t)1 << pudica_exponent_window(w, 1, bit)};
            pudica_pair_lookup(f, w->pair_scratch, w->table, chosen);
            pudica_pair_mul(f, power, w->pair_scratch, power);
        }
    }
    pudica_pair_wipe_registers();
}

/* Garner: result = mq + q * ((mp + 2p - mq) * qinv mod p). As q < 2p, nothing is negative. */
static void combine(struct pudica_workspace *w, limb *result, limb *m)
{
    const struct pudica_pair_field *f = &w->pairs;
    const limb *q_inverse = pudica_part(w, PART_QINV);
    limb *h = entry(w, DIFFERENCE), *product = entry(w, WORDS);
    size_t n = w->n;

    pudica_pair_to_words(f, result, m, 1);
    pudica_zero(result + n, n);
    /* From here on, only the numbers modulo p mean anything. */
    pudica_pair_add_multiple(f, m, 2, f->prime);
    pudica_pair_add_multiple(f, m, -1, m + 1);
    pudica_pair_from_words(f, w->pair_scratch, q_inverse, q_inverse);
    pudica_pair_mul(f, m, m, w->pair_scratch);
    pudica_pair_mul(f, m, m, entry(w, R_SQUARED));
    pudica_pair_normalise(f, m);
    pudica_pair_to_words(f, h, m, 0);
    pudica_portable_product(product, h, pudica_part(w, PART_Q), n);
    pudica_add(result, result, product, ~(limb)0, 2 * n);
}

/* Whether result^e equals the input modulo both primes. A wrong result would reveal one. */
static limb holds(struct pudica_workspace *w, const limb *result)
{
    limb *base = slot(w, UNBLINDER), *power = slot(w, POWER), *input = entry(w, INPUT);

    enter(w, base, result);
    pudica_pair_pow_public(&w->pairs, power, base, w->e);
    leave(w, power);
    enter_input(w, input);
    leave(w, input);
    return pudica_equal(power, input, w->pairs.lanes);
}

uint8_t *pudica_crt_ifma_finish(struct pudica_workspace *w)
{
    limb *power = slot(w, POWER), *result = entry(w, RESULT);
    uint8_t *bytes = (uint8_t *)entry(w, BYTES);

    make_constants(w);
    pudica_pair_mul(&w->pairs, power, power, slot(w, UNBLINDER));
    leave(w, power);
    combine(w, result, power);
    limb checked = holds(w, result);
    pudica_pair_wipe_registers();
    if (!checked)
        return NULL;
    pudica_to_bytes(bytes, result, 2 * w->n);
    return bytes;
}
