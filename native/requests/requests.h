/* Answers requests. Freestanding like the core, but it never sees a private key. */
#ifndef PUDICA_REQUESTS_H
#define PUDICA_REQUESTS_H

#include "../core/operation.h"
#include "protocol.h"

struct pudica_named_key {
    char id[PUDICA_ID_SIZE]; /* padded with zeros */
    struct pudica_key key;
};

struct pudica_keyring {
    size_t count;
    struct pudica_named_key keys[PUDICA_MAX_KEYS];
};

/* Whether the rest of a request with this header can be read at all. */
static inline bool pudica_header_valid(const struct pudica_request_header *header)
{
    return header->version == PUDICA_PROTOCOL_VERSION && header->size <= PUDICA_MAX_BODY &&
           header->reserved == 0;
}

/* Fills in the whole reply. `job` is scratch space that belongs to `worker`. */
void pudica_answer(struct pudica_worker *worker, struct pudica_job *job,
                   const struct pudica_keyring *keyring, const struct pudica_request *request,
                   struct pudica_reply *reply);

/* The rest is supplied by the host. This one runs a job whose key, mode and input are set. */
enum pudica_status pudica_host_private(struct pudica_worker *worker, struct pudica_job *job);
void pudica_host_statistics(struct pudica_statistics *total);
bool pudica_host_random(uint8_t *out, size_t size);
bool pudica_host_digest(enum pudica_hash hash, uint8_t *out, const uint8_t *data, size_t size);

#endif
