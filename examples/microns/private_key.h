#include <openssl/ssl.h>
#include <stdbool.h>

/* Has the context sign with the key in a PEM file. It must be that of the context's certificate. */
bool use_private_key(SSL_CTX *context, const char *path);
