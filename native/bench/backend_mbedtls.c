/* The papers' peer, PolarSSL in today's form, behind the same socket. Only for timing. */
#include <mbedtls/pk.h>
#include <mbedtls/version.h>

#include "../service/service.h"

/* A context has a lock, so each worker gets its own. */
static mbedtls_pk_context keys[MAX_THREADS];

static int random_bytes(void *unused, unsigned char *out, size_t size)
{
    (void)unused;
    return !pudica_host_random(out, size);
}

void backend_init(void)
{
    static uint8_t der[4096];
    size_t size = read_whole(options.secret_fd, der, sizeof der);
    for (unsigned i = 0; i < options.threads; i++) {
        mbedtls_pk_init(&keys[i]);
#if MBEDTLS_VERSION_MAJOR >= 3
        int error = mbedtls_pk_parse_key(&keys[i], der, size, NULL, 0, random_bytes, NULL);
#else
        int error = mbedtls_pk_parse_key(&keys[i], der, size, NULL, 0);
#endif
        if (error || keyring.count != 1)
            die("Mbed TLS takes one RSA key, and cannot read this");
    }
}

const char *backend_name(void)
{
    static char name[32];
    mbedtls_version_get_string_full(name);
    return name;
}

enum pudica_status backend_private(struct pudica_worker *worker, struct pudica_job *job)
{
    if (job->order.mode != PUDICA_MODE_RAW)
        return PUDICA_BAD_REQUEST;
    if (mbedtls_rsa_private(mbedtls_pk_rsa(keys[worker->index]), random_bytes, NULL,
                            job->order.input, job->output))
        return PUDICA_BAD_INPUT;
    job->result_size = job->key->bits / 8;
    return PUDICA_OK;
}
