/* HMAC-SHA-256 with 32-byte keys. It is here because implicit rejection runs in a transaction. */
#ifndef PUDICA_HMAC_H
#define PUDICA_HMAC_H

#include "types.h"

#define PUDICA_HMAC_SIZE 32

/* The hash states after the inner and outer key blocks. */
struct pudica_hmac {
    uint32_t inner[8], outer[8];
};

void pudica_hmac_init(struct pudica_hmac *hmac, const uint8_t key[PUDICA_HMAC_SIZE]);
void pudica_hmac(const struct pudica_hmac *hmac, uint8_t out[PUDICA_HMAC_SIZE],
                 const uint8_t *message, size_t size);

#endif
