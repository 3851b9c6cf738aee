/*
 * What signing and decrypting share. Each operation has a twin in the default provider, on the
 * public key. The twin parses and checks every parameter, and verifies and encrypts by itself.
 */
#ifndef PUDICA_PROVIDER_OPERATION_H
#define PUDICA_PROVIDER_OPERATION_H

#include "provider.h"

#define NAME_SIZE 64

struct operation {
    struct provider *provider;
    struct remote_key remote;
    EVP_PKEY_CTX *twin;
    EVP_MD_CTX *hash; /* of the message, where the caller does not give a digest */
};

typedef int twin_init(EVP_PKEY_CTX *twin, const OSSL_PARAM params[]);

struct operation *operation_new(struct provider *provider);
void operation_free(struct operation *operation);
struct operation *operation_duplicate(const struct operation *operation);

/* Without a key, it starts again with the last one. */
int operation_start(struct operation *operation, const struct key *key, twin_init *init,
                    const OSSL_PARAM params[]);

int operation_get_params(struct operation *operation, OSSL_PARAM params[]);
int operation_set_params(struct operation *operation, const OSSL_PARAM params[]);
const OSSL_PARAM *operation_gettable_params(struct operation *operation, void *provider);
const OSSL_PARAM *operation_settable_params(struct operation *operation, void *provider);

/* Sets the header's two hashes from their names, if the service has them. */
int operation_set_hashes(const struct operation *operation, struct pudica_request_header *header,
                         const char *hash, const char *mask_hash);

/* Appends to the request's body, if there is room. */
int request_append(struct pudica_request *request, const void *data, size_t size);

int operation_ask(struct operation *operation, struct pudica_request *request, uint8_t *out,
                  size_t *out_size);

#endif
