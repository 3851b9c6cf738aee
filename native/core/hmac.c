#include "hmac.h"

/* FIPS 180-4, 4.2.2 and 5.3.3. */
static const uint32_t round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};
static const uint32_t initial_state[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                          0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};

static uint32_t rotate(uint32_t value, int bits)
{
    return value >> bits | value << (32 - bits);
}

static void compress(uint32_t state[8], const uint8_t data[64])
{
    uint32_t w[16];
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
    for (int i = 0; i < 64; i++) {
        if (i < 16) {
            const uint8_t *word = data + 4 * i;
            w[i] = (uint32_t)word[0] << 24 | word[1] << 16 | word[2] << 8 | word[3];
        } else {
            uint32_t x = w[(i + 1) & 15], y = w[(i + 14) & 15];
            w[i & 15] += (rotate(x, 7) ^ rotate(x, 18) ^ x >> 3) + w[(i + 9) & 15] +
                         (rotate(y, 17) ^ rotate(y, 19) ^ y >> 10);
        }
        uint32_t first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) +
                         round_constants[i] + w[i & 15];
        uint32_t second =
            (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (c & (a ^ b)));
        h = g, g = f, f = e, e = d + first;
        d = c, c = b, b = a, a = first + second;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

/* Hashes `message` from a state that has taken one block. `out` may be `message`. */
static void finish(const uint32_t start[8], uint8_t *out, const uint8_t *message, size_t size)
{
    uint32_t state[8];
    uint8_t last[128];
    size_t rest = size % 64, padded = rest < 56 ? 64 : 128;
    copy_bytes(state, start, sizeof state);
    for (size_t done = 0; done + 64 <= size; done += 64)
        compress(state, message + done);
    fill_bytes(last, 0, padded);
    copy_bytes(last, message + size - rest, rest);
    last[rest] = 0x80;
    for (size_t i = 0; i < 8; i++)
        last[padded - 1 - i] = (uint8_t)((64 + size) * 8 >> 8 * i);
    for (size_t done = 0; done < padded; done += 64)
        compress(state, last + done);
    for (int i = 0; i < PUDICA_HMAC_SIZE; i++)
        out[i] = (uint8_t)(state[i / 4] >> (24 - 8 * (i % 4)));
}

static void absorb_key(uint32_t state[8], const uint8_t *key, uint8_t pad)
{
    uint8_t padded[64];
    for (int i = 0; i < 64; i++)
        padded[i] = pad ^ (i < PUDICA_HMAC_SIZE ? key[i] : 0);
    copy_bytes(state, initial_state, sizeof initial_state);
    compress(state, padded);
}

void pudica_hmac_init(struct pudica_hmac *hmac, const uint8_t key[PUDICA_HMAC_SIZE])
{
    absorb_key(hmac->inner, key, 0x36);
    absorb_key(hmac->outer, key, 0x5c);
}

void pudica_hmac(const struct pudica_hmac *hmac, uint8_t out[PUDICA_HMAC_SIZE],
                 const uint8_t *message, size_t size)
{
    finish(hmac->inner, out, message, size);
    finish(hmac->outer, out, out, PUDICA_HMAC_SIZE);
}
