/* The encodings of RFC 8017. `size` is the length of the modulus, whose top bit is set. */
#ifndef PUDICA_PADDING_H
#define PUDICA_PADDING_H

#include "requests.h"

#define PUDICA_MAX_DIGEST 64

/* Zero for an unknown hash. */
size_t pudica_digest_size(unsigned hash);

/* data ^= MGF1(seed) */
bool pudica_apply_mask(enum pudica_hash hash, uint8_t *data, size_t size, const uint8_t *seed,
                       size_t seed_size);

/* The request's body is a digest. */
enum pudica_status pudica_encode_pkcs1(uint8_t *out, size_t size,
                                       const struct pudica_request *request);
enum pudica_status pudica_encode_pss(uint8_t *out, size_t size,
                                     const struct pudica_request *request);

/* The label follows the ciphertext in the request's body. The message ends where `padded` does. */
enum pudica_status pudica_decode_oaep(uint8_t *padded, size_t size,
                                      const struct pudica_request *request, uint64_t *message_size);

#endif
