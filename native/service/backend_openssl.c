/* The lab's baseline: stock libcrypto, used as a careful program would use it. */
#include <string.h>

#include "../core/rejection.h"
#include "libcrypto.h"
#include "service.h"

#define MAX_DER_SIZE 2600

static struct {
    EVP_PKEY *key;
    uint8_t d_hash[PUDICA_HMAC_SIZE];
    EVP_PKEY_CTX *contexts[MAX_THREADS];
} keys[PUDICA_MAX_KEYS];

static bool hash_exponent(uint8_t *out, const EVP_PKEY *key, size_t size)
{
    uint8_t bytes[PUDICA_MAX_BYTES];
    BIGNUM *d = NULL;
    bool hashed = size <= sizeof bytes && EVP_PKEY_get_bn_param(key, "d", &d) &&
                  BN_bn2binpad(d, bytes, (int)size) > 0 &&
                  pudica_host_digest(PUDICA_SHA256, out, bytes, size);
    BN_clear_free(d);
    explicit_bzero(bytes, sizeof bytes);
    return hashed;
}

void backend_init(void)
{
    static uint8_t der[PUDICA_MAX_KEYS * MAX_DER_SIZE];
    const uint8_t *next = der, *end = der + read_whole(options.secret_fd, der, sizeof der);
    for (size_t i = 0; i < keyring.count; i++) {
        keys[i].key = d2i_AutoPrivateKey(NULL, &next, end - next);
        if (!keys[i].key ||
            !hash_exponent(keys[i].d_hash, keys[i].key, keyring.keys[i].key.bits / 8))
            die("libcrypto cannot read key '%.32s'", keyring.keys[i].id);
    }
    explicit_bzero(der, sizeof der);
}

const char *backend_name(void)
{
    return "libcrypto";
}

enum pudica_status backend_private(struct pudica_worker *worker, struct pudica_job *job)
{
    size_t index =
        (size_t)((const char *)job->key - (const char *)keyring.keys) / sizeof keyring.keys[0];
    EVP_PKEY_CTX **context = &keys[index].contexts[worker->index];
    if (!*context) {
        *context = EVP_PKEY_CTX_new(keys[index].key, NULL);
        if (!*context || EVP_PKEY_decrypt_init(*context) <= 0 ||
            EVP_PKEY_CTX_set_rsa_padding(*context, RSA_NO_PADDING) <= 0)
            die("libcrypto cannot set up a decryption");
    }

    size_t size = job->key->bits / 8;
    if (EVP_PKEY_decrypt(*context, job->output, &size, job->order.input, size) <= 0) {
        ERR_clear_error();
        return PUDICA_BAD_INPUT;
    }
    job->result_size = size;
    if (job->order.mode == PUDICA_MODE_PKCS1_DECRYPT)
        job->result_size =
            pudica_unpad_or_invent(job->output, job->order.input, size, keys[index].d_hash);
    __atomic_fetch_add(&worker->statistics.operations, 1, __ATOMIC_RELAXED);
    return PUDICA_OK;
}
