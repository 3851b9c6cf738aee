#include "rejection.h"

#define OVERHEAD 11           /* 00 02, eight bytes of padding, 00 */
#define LENGTH_CANDIDATES 256 /* bytes: 128 tries of two bytes each */

/* Piece `index` of the `total` pseudo-random bytes that belong to `label`. */
static void expand(const struct pudica_hmac *hmac, uint8_t *out, const char *label, size_t index,
                   size_t total)
{
    uint8_t message[16];
    size_t size = 0;
    message[size++] = (uint8_t)(index >> 8);
    message[size++] = (uint8_t)index;
    while (*label)
        message[size++] = (uint8_t)*label++;
    message[size++] = (uint8_t)(total * 8 >> 8);
    message[size++] = (uint8_t)(total * 8);
    pudica_hmac(hmac, out, message, size);
}

static size_t invent_length(const struct pudica_hmac *hmac, size_t size)
{
    size_t limit = size - OVERHEAD + 1, length = 0;
    size_t bits = ~(size_t)0 >> __builtin_clzll(limit);
    uint8_t piece[PUDICA_HMAC_SIZE];
    for (size_t i = 0; i < LENGTH_CANDIDATES; i += 2) {
        size_t at = i % sizeof piece;
        if (at == 0)
            expand(hmac, piece, "length", i / sizeof piece, LENGTH_CANDIDATES);
        size_t candidate = (size_t)(piece[at] << 8 | piece[at + 1]) & bits;
        length = mask_select(mask_less(candidate, limit), candidate, length);
    }
    return length;
}

size_t pudica_unpad_or_invent(uint8_t *padded, const uint8_t *ciphertext, size_t size,
                              const uint8_t d_hash[PUDICA_HMAC_SIZE])
{
    struct pudica_hmac hmac;
    uint8_t piece[PUDICA_HMAC_SIZE];
    pudica_hmac_init(&hmac, d_hash);
    pudica_hmac(&hmac, piece, ciphertext, size);
    pudica_hmac_init(&hmac, piece);

    size_t start = 0;
    for (size_t i = size - 1; i >= 2; i--)
        start = mask_select(mask_zero(padded[i]), i + 1, start);
    uint64_t valid = mask_zero(padded[0] | (padded[1] ^ 2)) & ~mask_less(start, OVERHEAD);
    start = mask_select(valid, start, size - invent_length(&hmac, size));

    for (size_t i = 0; i < size; i++) {
        if (i % sizeof piece == 0)
            expand(&hmac, piece, "message", i / sizeof piece, size);
        uint64_t byte = mask_select(valid, padded[i], piece[i % sizeof piece]);
        padded[i] = (uint8_t)(byte & ~mask_less(opaque(i), start));
    }
    return size - start;
}
