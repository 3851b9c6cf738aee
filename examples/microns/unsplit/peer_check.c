/* Before the split: OpenSSL checks the certificate in the client's own process. */
#include "peer_check.h"

bool check_peers(SSL_CTX *context, const char *roots_path, char *name)
{
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    return SSL_CTX_load_verify_file(context, roots_path) &&
           X509_VERIFY_PARAM_set1_host(SSL_CTX_get0_param(context), name, 0);
}
