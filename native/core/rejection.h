/* PKCS#1 v1.5 decryption padding with implicit rejection, giving the results of OpenSSL 3.2+. */
#ifndef PUDICA_REJECTION_H
#define PUDICA_REJECTION_H

#include "hmac.h"

/*
 * `padded` is the decryption of `ciphertext`; both have `size` bytes, a multiple of 32.
 * It is replaced by zeros followed by the message, whose length is returned. If the padding is
 * bad, the message is one that only the holder of `d_hash`, SHA-256(d), can tell from a real one.
 */
size_t pudica_unpad_or_invent(uint8_t *padded, const uint8_t *ciphertext, size_t size,
                              const uint8_t d_hash[PUDICA_HMAC_SIZE]);

#endif
