/*
 * The blinding needs no inverse, and so no state between operations. With a random r and
 * u = c * r^(e-1), the secret exponent is applied to u * r = c * r^e only:
 *
 *     (c * r^e)^(d-1) * u = c^(d-1) * r^(1-e) * c * r^(e-1) = c^d
 */
#include "crt.h"

#include "split.h"

enum slot { POWER, UNBLINDER, RESULT_P };

static limb *slot(struct pudica_workspace *w, enum slot which)
{
    return w->state + which * w->n;
}

/* `half` is 0 for p and 1 for q. */
static struct pudica_field *select_prime(struct pudica_workspace *w, size_t half)
{
    pudica_field_init(&w->field, pudica_part(w, PART_P + half),
                      pudica_part(w, PART_R_SQUARED_P + half), w->n, w->back_end == PUDICA_ADX);
    return &w->field;
}

static void start_half(struct pudica_workspace *w, size_t half)
{
    struct pudica_field *f = &w->field;
    size_t n = w->n;
    limb *u = slot(w, UNBLINDER), *r = w->scratch, *table = w->table;

    pudica_from_bytes(table, w->bound.order.input, 2 * n);
    pudica_field_enter(f, u, table);
    pudica_blinding_value(w, half, r);
    pudica_field_pow_public(f, table, r, w->e - 1);
    pudica_field_mul(f, u, u, table);

    pudica_field_leave(f, table, f->r_squared);
    pudica_field_mul(f, table + n, u, r);
    for (size_t i = 2; i < (size_t)1 << pudica_window(w); i++) {
        if (i % 2)
            pudica_field_mul(f, table + i * n, table + (i - 1) * n, table + n);
        else
            pudica_field_sqr(f, table + i * n, table + i / 2 * n);
    }
    pudica_copy(slot(w, POWER), table, n);
    /* Sealed state must not depend on what an attacker may have written into the workspace. */
    if (half == 0)
        pudica_zero(slot(w, RESULT_P), n);
}

/* d is odd, so subtracting one clears its lowest bit. */
size_t pudica_exponent_window(const struct pudica_workspace *w, size_t half, size_t bit)
{
    const limb *d = pudica_part(w, PART_DP + half);
    size_t index = bit / 64, shift = bit % 64;
    limb bits = (bit ? d[index] : d[0] ^ 1) >> shift;
    if (shift && index + 1 < w->n)
        bits |= d[index + 1] << (64 - shift);
    return bits & (((size_t)1 << pudica_window(w)) - 1);
}

static void run_unit(struct pudica_workspace *w, size_t half, size_t bit)
{
    struct pudica_field *f = &w->field;
    size_t window = pudica_window(w);
    limb *power = slot(w, POWER);

    if (bit == pudica_units_per_prime(w) - 1)
        start_half(w, half);
    pudica_field_sqr(f, power, power);
    if (window == 5 ? bit % 5 == 0 : bit % 4 == 0) {
        pudica_lookup(w->scratch, w->table, (size_t)1 << window,
                      pudica_exponent_window(w, half, bit), w->n);
        pudica_field_mul(f, power, power, w->scratch);
    }
    if (bit == 0) {
        pudica_field_mul(f, power, power, slot(w, UNBLINDER));
        pudica_field_leave(f, half ? power : slot(w, RESULT_P), power);
    }
}

void pudica_crt_advance(struct pudica_workspace *w, size_t first, size_t end)
{
    size_t units = pudica_units_per_prime(w);
    for (size_t unit = first; unit < end; unit++) {
        size_t half = unit >= units;
        if (unit == first || unit == units)
            select_prime(w, half);
        run_unit(w, half, (half + 1) * units - 1 - unit);
    }
}

/* Garner: result = mq + q * ((mp - mq) * qinv mod p). */
static void combine(struct pudica_workspace *w, limb *result)
{
    struct pudica_field *f = select_prime(w, 0);
    size_t n = w->n;
    limb *h = w->scratch;

    pudica_copy(h, slot(w, POWER), n);
    pudica_field_normalise(f, h);
    limb borrow = pudica_sub(h, slot(w, RESULT_P), h, ~(limb)0, n);
    pudica_add(h, h, f->prime, mask_from_bit(borrow), n);
    pudica_field_mul(f, h, h, pudica_part(w, PART_QINV));
    pudica_field_mul(f, h, h, f->r_squared);
    pudica_field_normalise(f, h);

    pudica_field_product(f, h, pudica_part(w, PART_Q));
    pudica_copy(result, slot(w, POWER), n);
    pudica_zero(result + n, n);
    pudica_add(result, result, f->wide, ~(limb)0, 2 * n);
}

/* Whether result^e equals the input modulo one prime. A wrong result would reveal the other. */
static limb holds_modulo(struct pudica_workspace *w, size_t half, const limb *result,
                         const limb *input)
{
    struct pudica_field *f = select_prime(w, half);
    limb *power = slot(w, POWER), *value = w->scratch;

    pudica_field_enter(f, value, result);
    pudica_field_pow_public(f, power, value, w->e);
    pudica_field_enter(f, value, input);
    pudica_field_normalise(f, power);
    pudica_field_normalise(f, value);
    return pudica_equal(power, value, w->n);
}

uint8_t *pudica_crt_finish(struct pudica_workspace *w)
{
    size_t limbs = 2 * w->n;
    limb *result = w->table, *input = result + limbs;
    uint8_t *bytes = (uint8_t *)(input + limbs);

    combine(w, result);
    pudica_from_bytes(input, w->bound.order.input, limbs);
    if (!(holds_modulo(w, 0, result, input) & holds_modulo(w, 1, result, input)))
        return NULL;
    pudica_to_bytes(bytes, result, limbs);
    return bytes;
}
