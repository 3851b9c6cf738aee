/* Requests to a service, by its socket or the kernel module's device. */
#ifndef PUDICA_PROVIDER_CLIENT_H
#define PUDICA_PROVIDER_CLIENT_H

#include "../core/key.h"
#include "../requests/protocol.h"

#define PATH_SIZE 108 /* of a unix socket's address */
#define EXPONENT_SIZE 8
#define POOL_SIZE 32

/* Padded with zeros throughout, so that two can be compared whole. */
struct remote_key {
    char path[PATH_SIZE];
    char id[PUDICA_ID_SIZE];
    uint32_t size;                                    /* of the modulus, in bytes */
    uint8_t public[EXPONENT_SIZE + PUDICA_MAX_BYTES]; /* as the service gives it */
};

/* Idle connections. It has no lock, since a fork could leave one held for ever. */
struct pool {
    struct connection *idle[POOL_SIZE];
};

void pool_empty(struct pool *pool);

/*
 * Sends a request, whose version and key id it fills in. The answer, of at most key->size bytes,
 * goes to `out`. On 0, OpenSSL's error queue says why. Any thread may call it at any time.
 */
int client_ask(struct pool *pool, const struct remote_key *key, struct pudica_request *request,
               uint8_t *out, size_t *out_size);

#endif
