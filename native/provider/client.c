#include <errno.h>
#include <string.h>

#include "../core/status.h"
#include "connection.h"
#include "provider.h"

enum outcome { ANSWERED, OTHER_KEY, LOST };

static struct connection *take_slot(struct pool *pool, size_t slot)
{
    return __atomic_load_n(&pool->idle[slot], __ATOMIC_RELAXED)
               ? __atomic_exchange_n(&pool->idle[slot], NULL, __ATOMIC_ACQUIRE)
               : NULL;
}

static bool fill_slot(struct pool *pool, size_t slot, struct connection *connection)
{
    struct connection *none = NULL;
    return __atomic_compare_exchange_n(&pool->idle[slot], &none, connection, false,
                                       __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

/* An open device would keep the module from being unloaded, and hide a change of its keys. */
static void put_back(struct pool *pool, struct connection *connection)
{
    for (size_t slot = 0; slot < POOL_SIZE && !connection->is_device; slot++)
        if (fill_slot(pool, slot, connection))
            return;
    connection_close(connection);
}

static struct connection *take(struct pool *pool, const char *path)
{
    for (size_t slot = 0; slot < POOL_SIZE; slot++) {
        struct connection *connection = take_slot(pool, slot);
        if (!connection)
            continue;
        if (!connection_is_ours(connection))
            connection_close(connection);
        else if (!strcmp(connection->checked.path, path))
            return connection;
        else
            put_back(pool, connection);
    }
    return NULL;
}

void pool_empty(struct pool *pool)
{
    for (size_t slot = 0; slot < POOL_SIZE; slot++) {
        struct connection *connection = take_slot(pool, slot);
        if (connection)
            connection_close(connection);
    }
}

/* A service may have come back with another key under the same id. */
static enum outcome check_and_ask(struct connection *connection, const struct remote_key *key,
                                  const struct pudica_request *request, struct pudica_reply *reply)
{
    if (memcmp(&connection->checked, key, sizeof *key)) {
        struct pudica_request question = {
            .header = {.version = PUDICA_PROTOCOL_VERSION, .command = PUDICA_PUBLIC_KEY}};
        memcpy(question.header.key_id, key->id, sizeof key->id);
        if (!connection_exchange(connection, &question, reply))
            return LOST;
        if (reply->header.status != PUDICA_OK)
            return ANSWERED;
        if (reply->header.size != EXPONENT_SIZE + key->size ||
            memcmp(reply->body, key->public, reply->header.size))
            return OTHER_KEY;
        connection->checked = *key;
    }
    return connection_exchange(connection, request, reply) ? ANSWERED : LOST;
}

/* Disposes of the connection, and keeps errno. */
static enum outcome ask_on(struct pool *pool, struct connection *connection,
                           const struct remote_key *key, const struct pudica_request *request,
                           struct pudica_reply *reply)
{
    if (!connection)
        return LOST;
    enum outcome outcome = check_and_ask(connection, key, request, reply);
    int error = errno;
    if (outcome == ANSWERED && connection->checked.size)
        put_back(pool, connection);
    else
        connection_close(connection);
    errno = error;
    return outcome;
}

static const char *refusal(unsigned status)
{
    switch (status) {
    case PUDICA_BAD_REQUEST: return "it does not understand the request";
    case PUDICA_UNKNOWN_KEY: return "it has no such key";
    case PUDICA_BAD_INPUT: return "the input does not fit the key";
    case PUDICA_DECRYPT_FAILED: return "decryption failed";
    case PUDICA_TAMPERED: return "its key or state was altered";
    case PUDICA_FAULT: return "the result failed its check";
    case PUDICA_ABORTED: return "its transactions keep aborting";
    case PUDICA_KEY_LOST: return "it is locked: run `pudica keys unlock`";
    default: return "an internal error";
    }
}

int client_ask(struct pool *pool, const struct remote_key *key, struct pudica_request *request,
               uint8_t *out, size_t *out_size)
{
    struct pudica_reply reply;
    request->header.version = PUDICA_PROTOCOL_VERSION;
    memcpy(request->header.key_id, key->id, sizeof key->id);

    struct connection *idle = take(pool, key->path);
    bool was_idle = idle;
    enum outcome outcome = ask_on(pool, idle, key, request, &reply);
    /* An idle connection may have outlived its service. Requests are safe to repeat. */
    if (outcome == LOST && !(was_idle && errno == ETIMEDOUT))
        outcome = ask_on(pool, connection_open(key->path), key, request, &reply);

    char words[100];
    const char *problem = outcome == LOST                 ? strerror_r(errno, words, sizeof words)
                          : outcome == OTHER_KEY          ? "it holds a different key under that id"
                          : reply.header.status           ? refusal(reply.header.status)
                          : reply.header.size > key->size ? "its answer is too long"
                                                          : NULL;
    if (!problem)
        memcpy(out, reply.body, *out_size = reply.header.size);
    OPENSSL_cleanse(&reply, sizeof reply);
    return !problem || FAIL("key '%.32s' at %s: %s", key->id, key->path, problem);
}
