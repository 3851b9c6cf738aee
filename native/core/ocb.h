/*
 * AES-128-OCB (RFC 7253) with 96-bit nonces and 128-bit tags, for whole blocks only.
 * It costs one AES call a block, about half of GCM, and every split pays that cost.
 * Buffers are 16-byte aligned. Sizes are in bytes: multiples of 16, below 16 KiB.
 */
#ifndef PUDICA_OCB_H
#define PUDICA_OCB_H

#include "aes.h"

struct pudica_ocb {
    struct pudica_aes encrypt, decrypt;
    block l_dollar, l[10];
};

void pudica_ocb_init(struct pudica_ocb *ocb, block key);

/* Digests associated data, for any number of seals and opens under the same key. */
block pudica_ocb_associate(const struct pudica_ocb *ocb, const void *data, size_t size);

/* The nonce is the first 12 bytes of its block. Returns the tag. */
block pudica_ocb_seal(const struct pudica_ocb *ocb, block nonce, block associated, void *sealed,
                      const void *plain, size_t size);

/* On false, `plain` holds garbage that must be neither used nor shown. */
bool pudica_ocb_open(const struct pudica_ocb *ocb, block nonce, block associated, void *plain,
                     const void *sealed, size_t size, block tag);

#endif
