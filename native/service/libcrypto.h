/*
 * The little of libcrypto 3's stable ABI that the service calls. Declaring it here means that
 * building needs only the library, which Python needs too, and not its headers.
 */
#ifndef PUDICA_LIBCRYPTO_H
#define PUDICA_LIBCRYPTO_H

#include <stddef.h>

typedef struct evp_md_st EVP_MD;
typedef struct evp_pkey_st EVP_PKEY;
typedef struct evp_pkey_ctx_st EVP_PKEY_CTX;
typedef struct bignum_st BIGNUM;

#define RSA_NO_PADDING 3

EVP_MD *EVP_MD_fetch(void *library, const char *name, const char *properties);
int EVP_Digest(const void *data, size_t size, unsigned char *out, unsigned *out_size,
               const EVP_MD *type, void *engine);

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
