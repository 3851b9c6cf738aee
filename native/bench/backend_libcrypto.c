/*
 * OpenSSL at its fastest, behind the same socket. Only for timing.
 *
 * PUDICA_LIBCRYPTO names the library; without it, this is the system's. It is opened by its path:
 * a preloaded one with other symbol versions would be passed over without a word.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "../service/libcrypto.h"
#include "../service/service.h"

enum { OPENSSL_VERSION = 0, OPENSSL_CPU_INFO = 9 };
const char *OpenSSL_version(int what);

#define LOADED(function) ((__typeof__(function) *)symbol(#function))

static void *library;
static __typeof__(EVP_PKEY_decrypt) *decrypt;
static EVP_PKEY_CTX *contexts[MAX_THREADS];

static void *symbol(const char *name)
{
    void *address = dlsym(library, name);
    if (!address)
        die("it has no %s, so it is no libcrypto of OpenSSL 3 or later", name);
    return address;
}

/* Each worker has a copy of the key, as threads that share one take turns at its blinding. */
static EVP_PKEY_CTX *new_context(const uint8_t *der, size_t size)
{
    EVP_PKEY *key = LOADED(d2i_AutoPrivateKey)(NULL, &der, (long)size);
    EVP_PKEY_CTX *context = key ? LOADED(EVP_PKEY_CTX_new)(key, NULL) : NULL;
    if (!context || keyring.count != 1 || LOADED(EVP_PKEY_decrypt_init)(context) <= 0 ||
        LOADED(EVP_PKEY_CTX_set_rsa_padding)(context, RSA_NO_PADDING) <= 0)
        die("libcrypto takes one RSA key, and cannot use this");
    return context;
}

void backend_init(void)
{
    static uint8_t der[4096];
    size_t size = read_whole(options.secret_fd, der, sizeof der);
    /* The system's libcrypto is loaded too, and must not answer the other's calls to itself. */
    library = dlopen(getenv("PUDICA_LIBCRYPTO"), RTLD_NOW | RTLD_DEEPBIND);
    if (!library)
        die("%s", dlerror());
    decrypt = LOADED(EVP_PKEY_decrypt);
    for (unsigned i = 0; i < options.threads; i++)
        contexts[i] = new_context(der, size);
}

/* Its version, the CPU's features as it sees them, and the file that has the timed function. */
const char *backend_name(void)
{
    static char name[8192];
    Dl_info found = {.dli_fname = ""};
    dladdr((void *)decrypt, &found);
    snprintf(name, sizeof name, "%s; %s; %s", LOADED(OpenSSL_version)(OPENSSL_VERSION),
             LOADED(OpenSSL_version)(OPENSSL_CPU_INFO), found.dli_fname);
    return name;
}

enum pudica_status backend_private(struct pudica_worker *worker, struct pudica_job *job)
{
    size_t size = job->key->bits / 8;
    if (job->order.mode != PUDICA_MODE_RAW)
        return PUDICA_BAD_REQUEST;
    if (decrypt(contexts[worker->index], job->output, &size, job->order.input, size) <= 0)
        return PUDICA_BAD_INPUT;
    job->result_size = size;
    return PUDICA_OK;
}
