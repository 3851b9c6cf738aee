#include <openssl/ssl.h>
#include <stdbool.h>

/* Has the context accept only a certificate for `name` that leads to a root in a PEM file. */
bool check_peers(SSL_CTX *context, const char *roots_path, char *name);
