/*
 * The little of libcrypto 3's stable ABI that Pudica calls. Declaring it here means that
 * building needs only the library, which Python needs too, and not its headers.
 */
#ifndef PUDICA_LIBCRYPTO_H
#define PUDICA_LIBCRYPTO_H

#include <stddef.h>
#include <stdint.h>

typedef struct evp_md_st EVP_MD;
typedef struct evp_pkey_st EVP_PKEY;
typedef struct evp_pkey_ctx_st EVP_PKEY_CTX;
typedef struct bignum_st BIGNUM;

#define RSA_NO_PADDING 3

EVP_MD *EVP_MD_fetch(void *library, const char *name, const char *properties);
int EVP_Digest(const void *data, size_t size, unsigned char *out, unsigned *out_size,
               const EVP_MD *type, void *engine);

const EVP_MD *EVP_sha256(void);
unsigned char *HMAC(const EVP_MD *type, const void *key, int key_size, const unsigned char *data,
                    size_t size, unsigned char *out, unsigned *out_size);
int EVP_PBE_scrypt(const char *passphrase, size_t size, const unsigned char *salt, size_t salt_size,
                   uint64_t n, uint64_t r, uint64_t p, uint64_t max_memory, unsigned char *out,
                   size_t out_size);
int CRYPTO_memcmp(const void *a, const void *b, size_t size);
int CRYPTO_set_mem_functions(void *(*allocate)(size_t, const char *, int),
                             void *(*resize)(void *, size_t, const char *, int),
                             void (*release)(void *, const char *, int));

EVP_PKEY *d2i_AutoPrivateKey(EVP_PKEY **reuse, const unsigned char **der, long size);
int EVP_PKEY_get_bn_param(const EVP_PKEY *key, const char *name, BIGNUM **out);
int BN_bn2binpad(const BIGNUM *number, unsigned char *out, int size);
void BN_clear_free(BIGNUM *number);
EVP_PKEY_CTX *EVP_PKEY_CTX_new(EVP_PKEY *key, void *engine);
int EVP_PKEY_decrypt_init(EVP_PKEY_CTX *context);
int EVP_PKEY_CTX_set_rsa_padding(EVP_PKEY_CTX *context, int padding);
int EVP_PKEY_decrypt(EVP_PKEY_CTX *context, unsigned char *out, size_t *out_size,
                     const unsigned char *in, size_t size);
void ERR_clear_error(void);

#endif
