#include <string.h>

#include <openssl/rsa.h>
#include <openssl/x509.h>

#include "operation.h"

#define SALT_AT_MOST_DIGEST (-4) /* RSA_PSS_SALTLEN_AUTO_DIGEST_MAX, from OpenSSL 3.1 on */

struct scheme {
    int padding, salt_size;
    char hash[NAME_SIZE], mask_hash[NAME_SIZE];
};

static int read_scheme(struct operation *operation, struct scheme *scheme)
{
    OSSL_PARAM params[] = {
        OSSL_PARAM_int(OSSL_SIGNATURE_PARAM_PAD_MODE, &scheme->padding),
        OSSL_PARAM_int(OSSL_SIGNATURE_PARAM_PSS_SALTLEN, &scheme->salt_size),
        OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_DIGEST, scheme->hash, NAME_SIZE),
        OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_MGF1_DIGEST, scheme->mask_hash, NAME_SIZE),
        OSSL_PARAM_END,
    };
    return operation_get_params(operation, params);
}

static int pad_pkcs1(struct pudica_request *request, size_t key_size, const uint8_t *data,
                     size_t size)
{
    if (size + RSA_PKCS1_PADDING_SIZE > key_size)
        return FAIL("the input is too long for the key");
    memset(request->body, 0xff, key_size);
    request->body[0] = request->body[key_size - size - 1] = 0;
    request->body[1] = 1;
    request->header.size = (uint32_t)(key_size - size);
    return request_append(request, data, size);
}

/* Padding here rather than in the service serves every digest that OpenSSL has. */
static int pad_digest_info(struct pudica_request *request, size_t key_size, const EVP_MD *type,
                           const uint8_t *digest, size_t size)
{
    X509_SIG *info = X509_SIG_new();
    X509_ALGOR *algorithm;
    ASN1_OCTET_STRING *value;
    uint8_t *der = NULL;
    int der_size = 0;
    if (!info)
        return 0;
    X509_SIG_getm(info, &algorithm, &value);
    if (X509_ALGOR_set0(algorithm, OBJ_nid2obj(EVP_MD_get_type(type)), V_ASN1_NULL, NULL) &&
        ASN1_OCTET_STRING_set(value, digest, (int)size))
        der_size = i2d_X509_SIG(info, &der);
    int done = der_size > 0 && pad_pkcs1(request, key_size, der, (size_t)der_size);
    OPENSSL_free(der);
    X509_SIG_free(info);
    return done;
}

static uint32_t salt_size(int wanted, size_t key_size, size_t digest_size)
{
    size_t most = key_size - digest_size - 2;
    bool like_digest =
        wanted == RSA_PSS_SALTLEN_DIGEST || (wanted == SALT_AT_MOST_DIGEST && digest_size < most);
    return (uint32_t)(wanted >= 0 ? (size_t)wanted : like_digest ? digest_size : most);
}

static int make_request(struct operation *operation, struct pudica_request *request,
                        const struct scheme *scheme, const EVP_MD *type, const uint8_t *data,
                        size_t size)
{
    size_t key_size = operation->remote.size;
    if (type && size != (size_t)EVP_MD_get_size(type))
        return FAIL("a %s digest has %d bytes, not %zu", scheme->hash, EVP_MD_get_size(type), size);
    request->header.command = PUDICA_RAW;
    switch (scheme->padding) {
    case RSA_NO_PADDING: return request_append(request, data, size);
    case RSA_PKCS1_PADDING:
        return type && !EVP_MD_is_a(type, OSSL_DIGEST_NAME_MD5_SHA1)
                   ? pad_digest_info(request, key_size, type, data, size)
                   : pad_pkcs1(request, key_size, data, size);
    case RSA_PKCS1_PSS_PADDING:
        request->header.command = PUDICA_SIGN_PSS;
        request->header.salt_size = salt_size(scheme->salt_size, key_size, size);
        return operation_set_hashes(operation, &request->header, scheme->hash, scheme->mask_hash) &&
               request_append(request, data, size);
    default: return FAIL("signatures take PKCS#1 v1.5, PSS or no padding");
    }
}

static int sign(struct operation *operation, uint8_t *signature, size_t *signature_size,
                size_t capacity, const uint8_t *data, size_t size)
{
    struct scheme scheme = {0};
    struct pudica_request request = {0};
    EVP_MD *type = NULL;
    if (!signature)
        return EVP_PKEY_sign(operation->twin, NULL, signature_size, data, size) > 0;
    if (capacity < operation->remote.size)
        return FAIL("the signature's buffer is too small");
    int done =
        read_scheme(operation, &scheme) &&
        (!*scheme.hash || (type = EVP_MD_fetch(operation->provider->library, scheme.hash, NULL))) &&
        make_request(operation, &request, &scheme, type, data, size) &&
        operation_ask(operation, &request, signature, signature_size);
    EVP_MD_free(type);
    return done;
}

static int verify(struct operation *operation, const uint8_t *signature, size_t signature_size,
                  const uint8_t *data, size_t size)
{
    return EVP_PKEY_verify(operation->twin, signature, signature_size, data, size) > 0;
}

static int recover(struct operation *operation, uint8_t *out, size_t *out_size, size_t capacity,
                   const uint8_t *signature, size_t size)
{
    *out_size = capacity;
    return EVP_PKEY_verify_recover(operation->twin, out, out_size, signature, size) > 0;
}

static int sign_init(struct operation *operation, struct key *key, const OSSL_PARAM params[])
{
    return operation_start(operation, key, EVP_PKEY_sign_init_ex, params);
}

static int verify_init(struct operation *operation, struct key *key, const OSSL_PARAM params[])
{
    return operation_start(operation, key, EVP_PKEY_verify_init_ex, params);
}

static int recover_init(struct operation *operation, struct key *key, const OSSL_PARAM params[])
{
    return operation_start(operation, key, EVP_PKEY_verify_recover_init_ex, params);
}

/* Without a name, it starts again with the last digest. */
static int start_hash(struct operation *operation, const char *name, const OSSL_PARAM params[])
{
    if (!name || !*name)
        return operation->hash && EVP_DigestInit_ex2(operation->hash, NULL, NULL) &&
               operation_set_params(operation, params);
    OSSL_PARAM digest[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_SIGNATURE_PARAM_DIGEST, (char *)name, 0),
        OSSL_PARAM_END,
    };
    EVP_MD *type = EVP_MD_fetch(operation->provider->library, name, NULL);
    int done = type && (operation->hash || (operation->hash = EVP_MD_CTX_new())) &&
               EVP_DigestInit_ex2(operation->hash, type, NULL) &&
               operation_set_params(operation, digest) && operation_set_params(operation, params);
    EVP_MD_free(type);
    return done;
}

static int digest_sign_init(struct operation *operation, const char *name, struct key *key,
                            const OSSL_PARAM params[])
{
    return sign_init(operation, key, NULL) && start_hash(operation, name, params);
}

static int digest_verify_init(struct operation *operation, const char *name, struct key *key,
                              const OSSL_PARAM params[])
{
    return verify_init(operation, key, NULL) && start_hash(operation, name, params);
}

static int digest_update(struct operation *operation, const uint8_t *data, size_t size)
{
    return operation->hash && EVP_DigestUpdate(operation->hash, data, size);
}

static int digest_sign_final(struct operation *operation, uint8_t *signature,
                             size_t *signature_size, size_t capacity)
{
    uint8_t digest[EVP_MAX_MD_SIZE] = {0};
    unsigned size = 0;
    return operation->hash && (!signature || EVP_DigestFinal_ex(operation->hash, digest, &size)) &&
           sign(operation, signature, signature_size, capacity, digest, size);
}

static int digest_verify_final(struct operation *operation, const uint8_t *signature,
                               size_t signature_size)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size;
    return operation->hash && EVP_DigestFinal_ex(operation->hash, digest, &size) &&
           verify(operation, signature, signature_size, digest, size);
}

static struct operation *new_signature(struct provider *provider, const char *properties)
{
    (void)properties;
    return operation_new(provider);
}

const OSSL_DISPATCH signature_functions[] = {
    FUNCTION(SIGNATURE_NEWCTX, new_signature),
    FUNCTION(SIGNATURE_FREECTX, operation_free),
    FUNCTION(SIGNATURE_DUPCTX, operation_duplicate),
    FUNCTION(SIGNATURE_SIGN_INIT, sign_init),
    FUNCTION(SIGNATURE_SIGN, sign),
    FUNCTION(SIGNATURE_VERIFY_INIT, verify_init),
    FUNCTION(SIGNATURE_VERIFY, verify),
    FUNCTION(SIGNATURE_VERIFY_RECOVER_INIT, recover_init),
    FUNCTION(SIGNATURE_VERIFY_RECOVER, recover),
    FUNCTION(SIGNATURE_DIGEST_SIGN_INIT, digest_sign_init),
    FUNCTION(SIGNATURE_DIGEST_SIGN_UPDATE, digest_update),
    FUNCTION(SIGNATURE_DIGEST_SIGN_FINAL, digest_sign_final),
    FUNCTION(SIGNATURE_DIGEST_VERIFY_INIT, digest_verify_init),
    FUNCTION(SIGNATURE_DIGEST_VERIFY_UPDATE, digest_update),
    FUNCTION(SIGNATURE_DIGEST_VERIFY_FINAL, digest_verify_final),
    FUNCTION(SIGNATURE_GET_CTX_PARAMS, operation_get_params),
    FUNCTION(SIGNATURE_GETTABLE_CTX_PARAMS, operation_gettable_params),
    FUNCTION(SIGNATURE_SET_CTX_PARAMS, operation_set_params),
    FUNCTION(SIGNATURE_SETTABLE_CTX_PARAMS, operation_settable_params),
    {0},
};
