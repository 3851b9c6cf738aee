/* The part of libcrypto's stable ABI that only the channel calls. */
#ifndef PUDICA_CIPHER_H
#define PUDICA_CIPHER_H

#include "../service/libcrypto.h"

typedef struct evp_cipher_st EVP_CIPHER;
typedef struct evp_cipher_ctx_st EVP_CIPHER_CTX;

#define OPENSSL_INIT_NO_LOAD_CONFIG 0x80
#define EVP_CTRL_AEAD_GET_TAG 0x10
#define EVP_CTRL_AEAD_SET_TAG 0x11

int OPENSSL_init_crypto(uint64_t options, const void *settings);
const EVP_CIPHER *EVP_aes_256_gcm(void);
EVP_CIPHER_CTX *EVP_CIPHER_CTX_new(void);
void EVP_CIPHER_CTX_free(EVP_CIPHER_CTX *context);
int EVP_CIPHER_CTX_ctrl(EVP_CIPHER_CTX *context, int type, int size, void *data);
int EVP_CipherInit_ex(EVP_CIPHER_CTX *context, const EVP_CIPHER *type, void *engine,
                      const unsigned char *key, const unsigned char *nonce, int encrypt);
int EVP_CipherUpdate(EVP_CIPHER_CTX *context, unsigned char *out, int *out_size,
                     const unsigned char *in, int size);
int EVP_CipherFinal_ex(EVP_CIPHER_CTX *context, unsigned char *out, int *out_size);

#endif
