/*
 * libraries NAME FILE: uses the key in FILE (DER, or raw for AES) as a careful program would,
 * wipes its own copy, prints a line and waits.
 */
#include <bearssl.h>
#include <fcntl.h>
#include <mbedtls/aes.h>
#include <mbedtls/pk.h>
#include <openssl/evp.h>
#include <openssl/x509.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static unsigned char file[4096], digest[32], signature[512];
static size_t size, signature_size = sizeof signature;

static int random_bytes(void *unused, unsigned char *out, size_t count)
{
    (void)unused;
    return getrandom(out, count, 0) != (ssize_t)count;
}

static int openssl(void)
{
    const unsigned char *next = file;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    EVP_PKEY *key = d2i_AutoPrivateKey(NULL, &next, (long)size);
    return EVP_DigestSignInit(context, NULL, NULL, NULL, key) == 1 &&
           EVP_DigestSign(context, signature, &signature_size, digest, sizeof digest) == 1;
}

static int certificate(void)
{
    const unsigned char *next = file;
    X509 *parsed = d2i_X509(NULL, &next, (long)size);
    return parsed && X509_verify(parsed, X509_get_pubkey(parsed)) == 1;
}

static int mbedtls(void)
{
    static mbedtls_pk_context key;
#if MBEDTLS_VERSION_MAJOR >= 3
    return !mbedtls_pk_parse_key(&key, file, size, NULL, 0, random_bytes, NULL) &&
           !mbedtls_pk_sign(&key, MBEDTLS_MD_SHA256, digest, 32, signature, sizeof signature,
                            &signature_size, random_bytes, NULL);
#else
    return !mbedtls_pk_parse_key(&key, file, size, NULL, 0) &&
           !mbedtls_pk_sign(&key, MBEDTLS_MD_SHA256, digest, 32, signature, &signature_size,
                            random_bytes, NULL);
#endif
}

/* Even the decoded key is wiped: what remains is what BearSSL left on the stack. */
static int bearssl(void)
{
    static br_skey_decoder_context decoder;
    br_skey_decoder_init(&decoder);
    br_skey_decoder_push(&decoder, file, size);
    const br_rsa_private_key *key = br_skey_decoder_get_rsa(&decoder);
    int done = key && br_rsa_i31_pkcs1_sign(BR_HASH_OID_SHA256, digest, 32, key, signature);
    explicit_bzero(&decoder, sizeof decoder);
    return done;
}

static int openssl_aes(int encrypt)
{
    const EVP_CIPHER *cipher = size == 16 ? EVP_aes_128_cbc() : EVP_aes_256_cbc();
    return EVP_CipherInit(EVP_CIPHER_CTX_new(), cipher, file, digest, encrypt);
}

static int use(const char *name)
{
    static br_aes_ct_cbcenc_keys ct;
    static br_aes_ct64_cbcenc_keys ct64;
    static br_aes_big_cbcenc_keys big;
    static mbedtls_aes_context mbed;
#define CASE(label, action)                                                                        \
    if (!strcmp(name, label))                                                                      \
    return action
    CASE("openssl", openssl());
    CASE("certificate", certificate());
    CASE("mbedtls", mbedtls());
    CASE("bearssl", bearssl());
    CASE("openssl-encrypt", openssl_aes(1));
    CASE("openssl-decrypt", openssl_aes(0));
    CASE("mbedtls-decrypt", !mbedtls_aes_setkey_dec(&mbed, file, 8 * (unsigned)size));
    CASE("bearssl-big", (br_aes_big_cbcenc_init(&big, file, size), 1));
    CASE("bearssl-ct", (br_aes_ct_cbcenc_init(&ct, file, size), 1));
    CASE("bearssl-ct64", (br_aes_ct64_cbcenc_init(&ct64, file, size), 1));
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    size = (size_t)read(open(argv[2], O_RDONLY), file, sizeof file);
    if (!use(argv[1]))
        return 1;
    explicit_bzero(file, sizeof file);
    return write(1, "ready\n", 6) != 6 || read(0, file, 1) < 0;
}
