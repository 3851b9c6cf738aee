/* Before the split: OpenSSL keeps the key in the server's heap. */
#include "private_key.h"

bool use_private_key(SSL_CTX *context, const char *path)
{
    return SSL_CTX_use_PrivateKey_file(context, path, SSL_FILETYPE_PEM) == 1 &&
           SSL_CTX_check_private_key(context) == 1;
}
