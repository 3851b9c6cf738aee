#ifndef RSA_KEY_H
#define RSA_KEY_H

#include "key.h"

struct rsa_key {
    size_t n; /* limbs in a prime */
    uint64_t e;
    limb parts[PART_D_HASH * PUDICA_PRIME_LIMBS]; /* n limbs each, as the core wants them */
};

/* From PKCS#8 DER. False unless the key has two primes of 512, 1024, 1536 or 2048 bits. */
bool rsa_key_parse(struct rsa_key *key, const uint8_t *der, size_t size);

/* Completes the key with R^2 modulo one prime: 0 for p and 1 for q. */
void rsa_key_prepare(struct rsa_key *key, size_t half);

#endif
