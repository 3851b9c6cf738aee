/*
 * Keeps a server's RSA or EC key in the micron "key". The server's OpenSSL gets a stand-in: the
 * public key, with a method that has the micron sign.
 *
 * Whoever takes over the server can use the key while that lasts, but cannot take it away.
 */
#define OPENSSL_SUPPRESS_DEPRECATED /* a method is far shorter than a provider */
#include "private_key.h"

#include <micron.h>
#include <openssl/pem.h>

/* In the micron */

static EVP_PKEY *key; /* only the micron uses it, so only the micron has it */

/* Objects cannot cross, so the certificate's public key comes as DER. It loads one key, once. */
MICRON("key")
static bool load_key(MICRON_STRING const char *path, MICRON_IN(size) const uint8_t *der, int size)
{
    FILE *file = key ? NULL : fopen(path, "r");
    if (!file)
        return false;
    key = PEM_read_PrivateKey(file, NULL, NULL, "");
    fclose(file);
    EVP_PKEY *public = d2i_PUBKEY(NULL, &der, size);
    bool matches = key && public && EVP_PKEY_eq(key, public) == 1;
    EVP_PKEY_free(public);
    return matches;
}

/* Returns the signature's size, or -1. `padding` is 0 for an EC key. */
MICRON("key")
static int sign(int padding, MICRON_IN(size) const uint8_t *digest, int size,
                MICRON_OUT(room) uint8_t *signature, size_t room)
{
    EVP_PKEY_CTX *signing = EVP_PKEY_CTX_new(key, NULL);
    bool is_signed = signing && signature && EVP_PKEY_sign_init(signing) == 1 &&
                     (!padding || EVP_PKEY_CTX_set_rsa_padding(signing, padding) == 1) &&
                     EVP_PKEY_sign(signing, signature, &room, digest, (size_t)size) == 1;
    EVP_PKEY_CTX_free(signing);
    return is_signed ? (int)room : -1;
}

/* In the server */

static int sign_rsa(int size, const uint8_t *digest, uint8_t *signature, RSA *rsa, int padding)
{
    return sign(padding, digest, size, signature, (size_t)RSA_size(rsa));
}

static int sign_ec(int type, const uint8_t *digest, int size, uint8_t *signature,
                   unsigned *signature_size, const BIGNUM *inverse, const BIGNUM *r, EC_KEY *ec)
{
    (void)type, (void)inverse, (void)r;
    int result = sign(0, digest, size, signature, (size_t)ECDSA_size(ec));
    *signature_size = result > 0 ? (unsigned)result : 0;
    return result > 0;
}

static bool stand_in_for_rsa(EVP_PKEY *stand_in, EVP_PKEY *public)
{
    RSA *rsa = RSAPublicKey_dup(EVP_PKEY_get0_RSA(public));
    RSA_METHOD *method = RSA_meth_dup(RSA_PKCS1_OpenSSL());
    return rsa && method && RSA_meth_set_priv_enc(method, sign_rsa) &&
           RSA_set_method(rsa, method) && EVP_PKEY_assign_RSA(stand_in, rsa);
}

static bool stand_in_for_ec(EVP_PKEY *stand_in, EVP_PKEY *public)
{
    EC_KEY *ec = EC_KEY_dup(EVP_PKEY_get0_EC_KEY(public));
    EC_KEY_METHOD *method = EC_KEY_METHOD_new(EC_KEY_OpenSSL());
    if (!ec || !method)
        return false;
    EC_KEY_METHOD_set_sign(method, sign_ec, NULL, NULL);
    return EC_KEY_set_method(ec, method) && EVP_PKEY_assign_EC_KEY(stand_in, ec);
}

bool use_private_key(SSL_CTX *context, const char *path)
{
    EVP_PKEY *public = X509_get0_pubkey(SSL_CTX_get0_certificate(context));
    EVP_PKEY *stand_in = EVP_PKEY_new();
    uint8_t *der = NULL;
    int size = i2d_PUBKEY(public, &der);
    bool is_ready = stand_in && size > 0 && load_key(path, der, size) &&
                    (EVP_PKEY_is_a(public, "RSA") ? stand_in_for_rsa(stand_in, public)
                                                  : stand_in_for_ec(stand_in, public)) &&
                    SSL_CTX_use_PrivateKey(context, stand_in) == 1;
    OPENSSL_free(der);
    EVP_PKEY_free(stand_in);
    return is_ready;
}
