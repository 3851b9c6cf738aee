#include <string.h>

#include <openssl/rand.h>
#include <openssl/rsa.h>

#include "operation.h"

#define PREMASTER_SIZE 48

struct scheme {
    int padding;
    char hash[NAME_SIZE], mask_hash[NAME_SIZE];
    void *label;
    size_t label_size;
    unsigned client_version, negotiated_version; /* of TLS */
};

static int read_scheme(struct operation *operation, struct scheme *scheme)
{
    OSSL_PARAM params[] = {
        OSSL_PARAM_octet_ptr(OSSL_ASYM_CIPHER_PARAM_OAEP_LABEL, &scheme->label, 0),
        OSSL_PARAM_int(OSSL_ASYM_CIPHER_PARAM_PAD_MODE, &scheme->padding),
        OSSL_PARAM_utf8_string(OSSL_ASYM_CIPHER_PARAM_OAEP_DIGEST, scheme->hash, NAME_SIZE),
        OSSL_PARAM_utf8_string(OSSL_ASYM_CIPHER_PARAM_MGF1_DIGEST, scheme->mask_hash, NAME_SIZE),
        OSSL_PARAM_uint(OSSL_ASYM_CIPHER_PARAM_TLS_CLIENT_VERSION, &scheme->client_version),
        OSSL_PARAM_uint(OSSL_ASYM_CIPHER_PARAM_TLS_NEGOTIATED_VERSION, &scheme->negotiated_version),
        OSSL_PARAM_END,
    };
    int done = operation_get_params(operation, params);
    scheme->label_size = scheme->label ? params[0].return_size : 0;
    return done;
}

/* OpenSSL takes a ciphertext without its leading zeros. */
static int append_ciphertext(struct pudica_request *request, size_t key_size, const uint8_t *data,
                             size_t size)
{
    if (size > key_size)
        return FAIL("the ciphertext is longer than the key");
    request->header.size = (uint32_t)(key_size - size);
    return request_append(request, data, size);
}

/*
 * TLS 1.2's RSA key exchange (RFC 5246, 7.4.7.1): a wrong length or version gives random bytes,
 * without a branch. Bad padding has already become a false plaintext in the service.
 */
static int decrypt_premaster(struct operation *operation, struct pudica_request *request,
                             const struct scheme *scheme, uint8_t *out, size_t *out_size)
{
    uint8_t plain[PUDICA_MAX_BYTES] = {0};
    size_t size;
    if (!scheme->client_version)
        return FAIL("the TLS client's version is not set");
    if (RAND_priv_bytes_ex(operation->provider->library, out, PREMASTER_SIZE, 0) <= 0 ||
        !operation_ask(operation, request, plain, &size))
        return 0;
    unsigned version = (unsigned)plain[0] << 8 | plain[1];
    uint64_t good =
        mask_zero(size ^ PREMASTER_SIZE) & (mask_zero(version ^ scheme->client_version) |
                                            (mask_zero(version ^ scheme->negotiated_version) &
                                             ~mask_zero(scheme->negotiated_version)));
    for (size_t i = 0; i < PREMASTER_SIZE; i++)
        out[i] = (uint8_t)mask_select(good, plain[i], out[i]);
    OPENSSL_cleanse(plain, sizeof plain);
    *out_size = PREMASTER_SIZE;
    return 1;
}

static int decrypt(struct operation *operation, uint8_t *out, size_t *out_size, size_t capacity,
                   const uint8_t *data, size_t size)
{
    struct scheme scheme = {0};
    struct pudica_request request = {.header.command = PUDICA_DECRYPT_PKCS1};
    size_t key_size = operation->remote.size;
    if (!out)
        return EVP_PKEY_decrypt(operation->twin, NULL, out_size, data, size) > 0;
    if (!read_scheme(operation, &scheme) || !append_ciphertext(&request, key_size, data, size))
        return 0;
    if (capacity < (scheme.padding == RSA_PKCS1_WITH_TLS_PADDING ? PREMASTER_SIZE : key_size))
        return FAIL("the plaintext's buffer is too small");

    switch (scheme.padding) {
    case RSA_PKCS1_WITH_TLS_PADDING:
        return decrypt_premaster(operation, &request, &scheme, out, out_size);
    case RSA_PKCS1_PADDING: break;
    case RSA_NO_PADDING: request.header.command = PUDICA_RAW; break;
    case RSA_PKCS1_OAEP_PADDING:
        request.header.command = PUDICA_DECRYPT_OAEP;
        if (!operation_set_hashes(operation, &request.header, scheme.hash, scheme.mask_hash) ||
            !request_append(&request, scheme.label, scheme.label_size))
            return 0;
        break;
    default: return FAIL("decryption takes OAEP, PKCS#1 v1.5 or no padding");
    }
    return operation_ask(operation, &request, out, out_size);
}

static int encrypt(struct operation *operation, uint8_t *out, size_t *out_size, size_t capacity,
                   const uint8_t *data, size_t size)
{
    *out_size = capacity;
    return EVP_PKEY_encrypt(operation->twin, out, out_size, data, size) > 0;
}

static int decrypt_init(struct operation *operation, struct key *key, const OSSL_PARAM params[])
{
    return operation_start(operation, key, EVP_PKEY_decrypt_init_ex, params);
}

static int encrypt_init(struct operation *operation, struct key *key, const OSSL_PARAM params[])
{
    return operation_start(operation, key, EVP_PKEY_encrypt_init_ex, params);
}

const OSSL_DISPATCH cipher_functions[] = {
    FUNCTION(ASYM_CIPHER_NEWCTX, operation_new),
    FUNCTION(ASYM_CIPHER_FREECTX, operation_free),
    FUNCTION(ASYM_CIPHER_DUPCTX, operation_duplicate),
    FUNCTION(ASYM_CIPHER_DECRYPT_INIT, decrypt_init),
    FUNCTION(ASYM_CIPHER_DECRYPT, decrypt),
    FUNCTION(ASYM_CIPHER_ENCRYPT_INIT, encrypt_init),
    FUNCTION(ASYM_CIPHER_ENCRYPT, encrypt),
    FUNCTION(ASYM_CIPHER_GET_CTX_PARAMS, operation_get_params),
    FUNCTION(ASYM_CIPHER_GETTABLE_CTX_PARAMS, operation_gettable_params),
    FUNCTION(ASYM_CIPHER_SET_CTX_PARAMS, operation_set_params),
    FUNCTION(ASYM_CIPHER_SETTABLE_CTX_PARAMS, operation_settable_params),
    {0},
};
