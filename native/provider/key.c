/* Key management. To OpenSSL a key is RSA with a private half that cannot be exported. */
#include <string.h>

#include "provider.h"

struct key *key_new(struct provider *provider)
{
    struct key *key = OPENSSL_zalloc(sizeof *key);
    if (key)
        key->provider = provider;
    return key;
}

void key_free(struct key *key)
{
    if (key)
        EVP_PKEY_free(key->public);
    OPENSSL_free(key);
}

/* The decoder passes the address of its pointer, and gives the key up. */
static struct key *load(struct key **reference, size_t size)
{
    struct key *key = size == sizeof *reference ? *reference : NULL;
    if (key)
        *reference = NULL;
    return key;
}

static struct key *duplicate(const struct key *key, int selection)
{
    struct key *copy = key_new(key->provider);
    if (copy && key->public && selection & OSSL_KEYMGMT_SELECT_KEYPAIR &&
        EVP_PKEY_up_ref(key->public))
        copy->public = key->public;
    if (copy && selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY)
        copy->remote = key->remote;
    return copy;
}

static int has(const struct key *key, int selection)
{
    return key && (key->public || !(selection & OSSL_KEYMGMT_SELECT_KEYPAIR)) &&
           (key->remote.size || !(selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY));
}

static int match(const struct key *a, const struct key *b, int selection)
{
    return !(selection & OSSL_KEYMGMT_SELECT_KEYPAIR) ||
           (a->public && b->public && EVP_PKEY_eq(a->public, b->public) == 1);
}

/* OpenSSL imports a certificate's key to compare it with one of ours. */
int key_import(struct key *key, int selection, const OSSL_PARAM params[])
{
    if (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY &&
        OSSL_PARAM_locate_const(params, OSSL_PKEY_PARAM_RSA_D))
        return FAIL("an ordinary private key needs the default provider: load that one first");
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(key->provider->library, "RSA", NULL);
    int done =
        context && EVP_PKEY_fromdata_init(context) > 0 &&
        EVP_PKEY_fromdata(context, &key->public, EVP_PKEY_PUBLIC_KEY, (OSSL_PARAM *)params) > 0;
    EVP_PKEY_CTX_free(context);
    return done;
}

static int export(const struct key *key, int selection, OSSL_CALLBACK *callback, void *argument)
{
    if (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY && key->remote.size)
        return FAIL("the private key cannot be exported");
    return key->public && EVP_PKEY_export(key->public, selection, callback, argument);
}

static const OSSL_PARAM *public_types(int selection)
{
    static const OSSL_PARAM types[] = {
        OSSL_PARAM_BN(OSSL_PKEY_PARAM_RSA_N, NULL, 0),
        OSSL_PARAM_BN(OSSL_PKEY_PARAM_RSA_E, NULL, 0),
        OSSL_PARAM_END,
    };
    return selection & OSSL_KEYMGMT_SELECT_KEYPAIR ? types : NULL;
}

static int get_params(const struct key *key, OSSL_PARAM params[])
{
    return key->public && EVP_PKEY_get_params(key->public, params);
}

static const OSSL_PARAM *gettable_params(void *provider)
{
    static const OSSL_PARAM types[] = {
        OSSL_PARAM_int(OSSL_PKEY_PARAM_BITS, NULL),
        OSSL_PARAM_int(OSSL_PKEY_PARAM_SECURITY_BITS, NULL),
        OSSL_PARAM_int(OSSL_PKEY_PARAM_MAX_SIZE, NULL),
        OSSL_PARAM_utf8_string(OSSL_PKEY_PARAM_DEFAULT_DIGEST, NULL, 0),
        OSSL_PARAM_BN(OSSL_PKEY_PARAM_RSA_N, NULL, 0),
        OSSL_PARAM_BN(OSSL_PKEY_PARAM_RSA_E, NULL, 0),
        OSSL_PARAM_END,
    };
    (void)provider;
    return types;
}

/* The private half is checked by use: it must map 1 to 1, in a service with this public key. */
static int validate(const struct key *key, int selection, int thoroughness)
{
    (void)thoroughness;
    if (!has(key, selection) || !(selection & OSSL_KEYMGMT_SELECT_KEYPAIR))
        return has(key, selection);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(key->provider->library, key->public, NULL);
    int valid = context && EVP_PKEY_public_check(context) > 0;
    EVP_PKEY_CTX_free(context);
    if (!valid || !(selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY))
        return valid;

    uint8_t answer[PUDICA_MAX_BYTES];
    size_t size;
    struct pudica_request request = {.header = {.command = PUDICA_RAW, .size = key->remote.size}};
    request.body[key->remote.size - 1] = 1;
    return client_ask(&key->provider->pool, &key->remote, &request, answer, &size) &&
           size == key->remote.size && !memcmp(answer, request.body, size);
}

static const char *operation_name(int operation)
{
    (void)operation;
    return OPERATION_NAME;
}

const OSSL_DISPATCH key_functions[] = {
    FUNCTION(KEYMGMT_NEW, key_new),
    FUNCTION(KEYMGMT_FREE, key_free),
    FUNCTION(KEYMGMT_LOAD, load),
    FUNCTION(KEYMGMT_DUP, duplicate),
    FUNCTION(KEYMGMT_HAS, has),
    FUNCTION(KEYMGMT_MATCH, match),
    FUNCTION(KEYMGMT_VALIDATE, validate),
    FUNCTION(KEYMGMT_IMPORT, key_import),
    FUNCTION(KEYMGMT_IMPORT_TYPES, public_types),
    FUNCTION(KEYMGMT_EXPORT, export),
    FUNCTION(KEYMGMT_EXPORT_TYPES, public_types),
    FUNCTION(KEYMGMT_GET_PARAMS, get_params),
    FUNCTION(KEYMGMT_GETTABLE_PARAMS, gettable_params),
    FUNCTION(KEYMGMT_QUERY_OPERATION_NAME, operation_name),
    {0},
};
