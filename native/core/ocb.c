#include "ocb.h"

#define LANES 8 /* blocks in flight, to cover the latency of an AES round */
#define EACH_LANE _Pragma("GCC unroll 8") for (size_t lane = 0; lane < lanes; lane++)

enum pass { ASSOCIATE, SEAL, OPEN };

static block swap_bytes(block value)
{
    return (block){__builtin_bswap64(value[0]), __builtin_bswap64(value[1])};
}

void pudica_ocb_init(struct pudica_ocb *ocb, block key)
{
    pudica_aes_init(&ocb->encrypt, key);
    pudica_aes_invert(&ocb->decrypt, &ocb->encrypt);
    block l_star = swap_bytes(pudica_aes_encrypt(&ocb->encrypt, (block){0}));
    uint64_t high = l_star[0], low = l_star[1];
    for (int i = -1; i < 10; i++) {
        uint64_t overflow = mask_from_bit(high >> 63) & 0x87;
        high = high << 1 | low >> 63;
        low = low << 1 ^ overflow;
        *(i < 0 ? &ocb->l_dollar : &ocb->l[i]) = swap_bytes((block){high, low});
    }
}

static block first_offset(const struct pudica_ocb *ocb, block nonce)
{
    block padded = {(uint64_t)1 << 24 | nonce[0] << 32, nonce[0] >> 32 | nonce[1] << 32};
    unsigned shift = padded[1] >> 56 & 63;
    padded[1] &= ~((uint64_t)63 << 56);
    block top = swap_bytes(pudica_aes_encrypt(&ocb->encrypt, padded));
    uint64_t stretch = top[0] ^ (top[0] << 8 | top[1] >> 56);
    if (shift)
        top = (block){top[0] << shift | top[1] >> (64 - shift),
                      top[1] << shift | stretch >> (64 - shift)};
    return swap_bytes(top);
}

struct progress {
    block offset, checksum;
};

/* Blocks `done` to `done + lanes`. With constant `pass` and `lanes` it compiles to straight code.
 */
static inline __attribute__((always_inline)) void advance(const struct pudica_ocb *ocb,
                                                          enum pass pass, size_t lanes,
                                                          struct progress *at, block *out,
                                                          const block *in, size_t done)
{
    const block *keys = pass == OPEN ? ocb->decrypt.round : ocb->encrypt.round;
    block state[LANES], offsets[LANES];
    EACH_LANE
    {
        /* In a full group only the last index has trailing zeros that depend on `done`. */
        size_t index = lane + 1 < lanes ? lane + 1 : done + lane + 1;
        offsets[lane] = at->offset ^= ocb->l[__builtin_ctzll(index)];
        if (pass == SEAL)
            at->checksum ^= in[done + lane];
        state[lane] = in[done + lane] ^ at->offset ^ keys[0];
    }
    _Pragma("GCC unroll 9") for (int round = 1; round < 10; round++)
    {
        EACH_LANE state[lane] = (pass == OPEN ? aesdec : aesenc)(state[lane], keys[round]);
    }
    EACH_LANE
    {
        block result = (pass == OPEN ? aesdeclast : aesenclast)(state[lane], keys[10]);
        if (pass != ASSOCIATE)
            out[done + lane] = result ^= offsets[lane];
        if (pass != SEAL)
            at->checksum ^= result;
    }
}

static inline __attribute__((always_inline)) struct progress run(const struct pudica_ocb *ocb,
                                                                 enum pass pass, block offset,
                                                                 block *out, const block *in,
                                                                 size_t size)
{
    struct progress at = {offset, {0}};
    size_t done = 0, blocks = size / sizeof(block);
    for (; done + LANES <= blocks; done += LANES)
        advance(ocb, pass, LANES, &at, out, in, done);
    for (; done < blocks; done++)
        advance(ocb, pass, 1, &at, out, in, done);
    return at;
}

static block make_tag(const struct pudica_ocb *ocb, struct progress at, block associated)
{
    return pudica_aes_encrypt(&ocb->encrypt, at.checksum ^ at.offset ^ ocb->l_dollar) ^ associated;
}

block pudica_ocb_associate(const struct pudica_ocb *ocb, const void *data, size_t size)
{
    return run(ocb, ASSOCIATE, (block){0}, NULL, data, size).checksum;
}

block pudica_ocb_seal(const struct pudica_ocb *ocb, block nonce, block associated, void *sealed,
                      const void *plain, size_t size)
{
    return make_tag(ocb, run(ocb, SEAL, first_offset(ocb, nonce), sealed, plain, size), associated);
}

bool pudica_ocb_open(const struct pudica_ocb *ocb, block nonce, block associated, void *plain,
                     const void *sealed, size_t size, block tag)
{
    struct progress at = run(ocb, OPEN, first_offset(ocb, nonce), plain, sealed, size);
    block difference = make_tag(ocb, at, associated) ^ tag;
    return opaque(difference[0] | difference[1]) == 0;
}
