/*
 * An OpenSSL 3 provider whose private keys stay in a Pudica service. See docs/provider.md.
 * Whatever needs only the public key is left to OpenSSL's default provider.
 */
#ifndef PUDICA_PROVIDER_H
#define PUDICA_PROVIDER_H

#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/params.h>

#include "client.h"

/* Not "RSA", so that OpenSSL never picks these operations for an ordinary key. */
#define OPERATION_NAME "PUDICA-RSA"
#define REFERENCE_STRUCTURE "PudicaKeyReference"

#define FUNCTION(id, function) {OSSL_FUNC_##id, (void (*)(void))function}

/* Puts a message on OpenSSL's error queue, and is 0. */
#define FAIL(...) (ERR_raise_data(ERR_LIB_PROV, ERR_R_OPERATION_FAIL, "pudica: " __VA_ARGS__), 0)

struct provider {
    OSSL_LIB_CTX *library; /* its own, with only the default provider */
    struct pool pool;
};

struct key {
    struct provider *provider;
    EVP_PKEY *public;
    struct remote_key remote; /* all zeros for a key that is only public */
};

struct key *key_new(struct provider *provider);
void key_free(struct key *key);
int key_import(struct key *key, int selection, const OSSL_PARAM params[]);

extern const OSSL_DISPATCH key_functions[], signature_functions[], cipher_functions[],
    pem_decoder_functions[], der_decoder_functions[];

#endif
