/* Ordinary C without marks. It runs in whatever region calls it. */
#include "rsa_key.h"

#include <string.h>

enum tag { INTEGER = 2, OCTET_STRING = 4, SEQUENCE = 0x30 };

struct span {
    const uint8_t *at;
    size_t size;
};

/* Takes the next element from `rest`, and returns its content; or nothing. */
static struct span take(struct span *rest, enum tag tag)
{
    if (rest->size < 2 || rest->at[0] != tag)
        return *rest = (struct span){0};
    size_t size = rest->at[1], header = size < 0x80 ? 2 : 2 + size - 0x80;
    if (header > 4 || header > rest->size)
        return *rest = (struct span){0};
    if (header > 2)
        size = header == 3 ? rest->at[2] : (size_t)rest->at[2] << 8 | rest->at[3];
    if (size > rest->size - header)
        return *rest = (struct span){0};
    struct span content = {rest->at + header, size};
    *rest = (struct span){content.at + size, rest->size - header - size};
    return content;
}

static bool take_number(struct span *rest, limb *out, size_t limbs)
{
    struct span number = take(rest, INTEGER);
    memset(out, 0, limbs * sizeof *out);
    for (size_t i = 0; i < number.size; i++) {
        limb byte = number.at[number.size - 1 - i];
        if (i < 8 * limbs)
            out[i / 8] |= byte << i % 8 * 8;
        else if (byte)
            return false;
    }
    return number.size > 0;
}

bool rsa_key_parse(struct rsa_key *key, const uint8_t *der, size_t size)
{
    static const enum pudica_part order[] = {PART_P, PART_Q, PART_DP, PART_DQ, PART_QINV};
    struct span info = take(&(struct span){der, size}, SEQUENCE);
    take(&info, INTEGER);
    take(&info, SEQUENCE);
    struct span octets = take(&info, OCTET_STRING), numbers = take(&octets, SEQUENCE);
    take(&numbers, INTEGER);
    size_t modulus_size = take(&numbers, INTEGER).size - 1, n = key->n = modulus_size / 16;
    if (modulus_size > PUDICA_MAX_BYTES || !pudica_bits_supported(8 * modulus_size) ||
        !take_number(&numbers, &key->e, 1) || key->e < 3)
        return false;
    take(&numbers, INTEGER);
    for (size_t i = 0; i < sizeof order / sizeof *order; i++)
        if (!take_number(&numbers, key->parts + order[i] * n, n))
            return false;
    return (key->parts[PART_P * n + n - 1] & key->parts[PART_Q * n + n - 1]) >> 63;
}

void rsa_key_prepare(struct rsa_key *key, size_t half)
{
    size_t n = key->n;
    const limb *prime = key->parts + (PART_P + half) * n;
    limb *power = key->parts + (PART_R_SQUARED_P + half) * n;
    pudica_zero(power, n);
    power[0] = 1;
    for (size_t bit = 0; bit < 2 * 64 * n; bit++) {
        limb carry = pudica_add(power, power, power, ~(limb)0, n);
        pudica_sub(power, power, prime, mask_from_bit(carry) | ~pudica_less(power, prime, n), n);
    }
}
