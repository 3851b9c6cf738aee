#include "operation.h"

#include <string.h>

static const OSSL_PARAM no_params[] = {OSSL_PARAM_END};

struct operation *operation_new(struct provider *provider)
{
    struct operation *operation = OPENSSL_zalloc(sizeof *operation);
    if (operation)
        operation->provider = provider;
    return operation;
}

void operation_free(struct operation *operation)
{
    if (operation) {
        EVP_PKEY_CTX_free(operation->twin);
        EVP_MD_CTX_free(operation->hash);
    }
    OPENSSL_free(operation);
}

struct operation *operation_duplicate(const struct operation *operation)
{
    struct operation *copy = operation_new(operation->provider);
    if (!copy)
        return NULL;
    copy->remote = operation->remote;
    if ((!operation->twin || (copy->twin = EVP_PKEY_CTX_dup(operation->twin))) &&
        (!operation->hash ||
         ((copy->hash = EVP_MD_CTX_new()) && EVP_MD_CTX_copy_ex(copy->hash, operation->hash))))
        return copy;
    operation_free(copy);
    return NULL;
}

int operation_start(struct operation *operation, const struct key *key, twin_init *init,
                    const OSSL_PARAM params[])
{
    if (key) {
        EVP_PKEY_CTX_free(operation->twin);
        operation->twin =
            EVP_PKEY_CTX_new_from_pkey(operation->provider->library, key->public, NULL);
        operation->remote = key->remote;
    }
    return operation->twin && (!key || init(operation->twin, NULL) > 0) &&
           operation_set_params(operation, params);
}

int operation_get_params(struct operation *operation, OSSL_PARAM params[])
{
    return operation->twin && EVP_PKEY_CTX_get_params(operation->twin, params) > 0;
}

int operation_set_params(struct operation *operation, const OSSL_PARAM params[])
{
    const char *name;
    const OSSL_PARAM *digest = OSSL_PARAM_locate_const(params, OSSL_SIGNATURE_PARAM_DIGEST);
    if (digest && operation->hash &&
        !(OSSL_PARAM_get_utf8_string_ptr(digest, &name) &&
          EVP_MD_is_a(EVP_MD_CTX_get0_md(operation->hash), name)))
        return FAIL("the digest cannot change once hashing has begun");
    return !params || (operation->twin && EVP_PKEY_CTX_set_params(operation->twin, params) > 0);
}

const OSSL_PARAM *operation_gettable_params(struct operation *operation, void *provider)
{
    (void)provider;
    return operation && operation->twin ? EVP_PKEY_CTX_gettable_params(operation->twin) : no_params;
}

const OSSL_PARAM *operation_settable_params(struct operation *operation, void *provider)
{
    (void)provider;
    return operation && operation->twin ? EVP_PKEY_CTX_settable_params(operation->twin) : no_params;
}

static int hash_number(const struct operation *operation, uint8_t *number, const char *name)
{
    static const char *const names[] = {NULL, "SHA1", "SHA224", "SHA256", "SHA384", "SHA512"};
    EVP_MD *digest = EVP_MD_fetch(operation->provider->library, name, NULL);
    *number = digest ? PUDICA_SHA512 : 0;
    while (*number && !EVP_MD_is_a(digest, names[*number]))
        --*number;
    EVP_MD_free(digest);
    return *number || FAIL("PSS and OAEP take SHA-1, -224, -256, -384 or -512, not '%s'", name);
}

int operation_set_hashes(const struct operation *operation, struct pudica_request_header *header,
                         const char *hash, const char *mask_hash)
{
    /* OpenSSL's defaults. */
    hash = *hash ? hash : "SHA1";
    return hash_number(operation, &header->hash, hash) &&
           hash_number(operation, &header->mask_hash, *mask_hash ? mask_hash : hash);
}

int request_append(struct pudica_request *request, const void *data, size_t size)
{
    if (size > sizeof request->body - request->header.size)
        return FAIL("a request holds %d bytes at most", PUDICA_MAX_BODY);
    if (size)
        memcpy(request->body + request->header.size, data, size);
    request->header.size += (uint32_t)size;
    return 1;
}

int operation_ask(struct operation *operation, struct pudica_request *request, uint8_t *out,
                  size_t *out_size)
{
    if (!operation->remote.size)
        return FAIL("this is only a public key");
    return client_ask(&operation->provider->pool, &operation->remote, request, out, out_size);
}
