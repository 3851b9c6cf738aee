/*
 * Checks a server's certificate chain and name in the micron "trust", which alone has the roots.
 *
 * There is no code here for a verdict that is lost, replayed or forged on its way: the call then
 * does not return, and the program stops. The roots' file and the time still come from the system.
 */
#include "peer_check.h"

#include <micron.h>

/* In the micron */

static X509_STORE *roots;

/* It works once, so nobody can add a root later. */
MICRON("trust") static bool load_roots(MICRON_STRING const char *path)
{
    return !roots && (roots = X509_STORE_new()) && X509_STORE_load_file(roots, path);
}

/* Takes certificates in DER, one after another, the server's first. Returns an X509_V_ code. */
MICRON("trust")
static int judge(MICRON_STRING const char *name, MICRON_IN(size) const uint8_t *der, long size)
{
    STACK_OF(X509) *chain = sk_X509_new_null();
    const uint8_t *end = der + size;
    for (X509 *next; der < end && (next = d2i_X509(NULL, &der, end - der));)
        sk_X509_push(chain, next);

    int verdict = X509_V_ERR_UNSPECIFIED;
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    if (check && der == end && X509_STORE_CTX_init(check, roots, sk_X509_value(chain, 0), chain) &&
        X509_STORE_CTX_set_default(check, "ssl_server") &&
        X509_VERIFY_PARAM_set1_host(X509_STORE_CTX_get0_param(check), name, 0)) {
        /* Level 2 refuses RSA below 2048 bits, and SHA-1. */
        X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(check), 2);
        if (X509_verify_cert(check) == 1)
            verdict = X509_V_OK;
        else if (X509_STORE_CTX_get_error(check) != X509_V_OK)
            verdict = X509_STORE_CTX_get_error(check);
    }
    X509_STORE_CTX_free(check);
    sk_X509_pop_free(chain, X509_free);
    return verdict;
}

/* In the client */

/* libssl calls this in place of its own check. Objects cannot cross, so the chain goes as DER. */
static int ask_micron(X509_STORE_CTX *check, void *name)
{
    STACK_OF(X509) *chain = X509_STORE_CTX_get0_untrusted(check);
    BIO *buffer = BIO_new(BIO_s_mem());
    bool is_whole = buffer;
    for (int i = 0; i < sk_X509_num(chain) && is_whole; i++)
        is_whole = i2d_X509_bio(buffer, sk_X509_value(chain, i));
    uint8_t *der = NULL;
    long size = is_whole ? BIO_get_mem_data(buffer, &der) : 0;
    int verdict = size > 0 ? judge(name, der, size) : X509_V_ERR_UNSPECIFIED;
    BIO_free(buffer);
    X509_STORE_CTX_set_error(check, verdict);
    return verdict == X509_V_OK;
}

bool check_peers(SSL_CTX *context, const char *roots_path, char *name)
{
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_cert_verify_callback(context, ask_micron, name);
    return load_roots(roots_path);
}
