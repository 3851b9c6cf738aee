#include "provider.h"

#define OURS "provider=pudica"
#define RSA_NAMES "RSA:rsaEncryption"

static const OSSL_ALGORITHM keys[] = {{RSA_NAMES, OURS, key_functions, NULL}, {0}};
static const OSSL_ALGORITHM signatures[] = {{OPERATION_NAME, OURS, signature_functions, NULL}, {0}};
static const OSSL_ALGORITHM ciphers[] = {{OPERATION_NAME, OURS, cipher_functions, NULL}, {0}};
static const OSSL_ALGORITHM decoders[] = {
    {"DER", OURS ",input=pem", pem_decoder_functions, NULL},
    {RSA_NAMES, OURS ",input=der,structure=" REFERENCE_STRUCTURE, der_decoder_functions, NULL},
    {0},
};

static const OSSL_ALGORITHM *query_operation(void *provider, int operation, int *no_cache)
{
    (void)provider;
    *no_cache = 0;
    switch (operation) {
    case OSSL_OP_KEYMGMT: return keys;
    case OSSL_OP_SIGNATURE: return signatures;
    case OSSL_OP_ASYM_CIPHER: return ciphers;
    case OSSL_OP_DECODER: return decoders;
    default: return NULL;
    }
}

static int get_params(void *provider, OSSL_PARAM params[])
{
    (void)provider;
    OSSL_PARAM *name = OSSL_PARAM_locate(params, OSSL_PROV_PARAM_NAME);
    OSSL_PARAM *status = OSSL_PARAM_locate(params, OSSL_PROV_PARAM_STATUS);
    return (!name || OSSL_PARAM_set_utf8_ptr(name, "Pudica")) &&
           (!status || OSSL_PARAM_set_int(status, 1));
}

static void teardown(struct provider *provider)
{
    pool_empty(&provider->pool);
    OSSL_LIB_CTX_free(provider->library);
    OPENSSL_free(provider);
}

__attribute__((visibility("default"))) int OSSL_provider_init(const OSSL_CORE_HANDLE *handle,
                                                              const OSSL_DISPATCH *in,
                                                              const OSSL_DISPATCH **out,
                                                              void **context)
{
    static const OSSL_DISPATCH functions[] = {
        FUNCTION(PROVIDER_QUERY_OPERATION, query_operation),
        FUNCTION(PROVIDER_GET_PARAMS, get_params),
        FUNCTION(PROVIDER_TEARDOWN, teardown),
        {0},
    };
    struct provider *provider = OPENSSL_zalloc(sizeof *provider);
    if (!provider || !(provider->library = OSSL_LIB_CTX_new_from_dispatch(handle, in))) {
        OPENSSL_free(provider);
        return 0;
    }
    *out = functions;
    *context = provider;
    return 1;
}
