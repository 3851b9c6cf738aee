/*
 * tls-client ROOTS NAME PORT
 *
 * Prints what the server on 127.0.0.1 says, if its certificate is for NAME and leads to one in the
 * PEM file ROOTS. Nothing here knows of microns: the split is all in peer_check.c.
 */
#include <arpa/inet.h>
#include <signal.h>

#include "peer_check.h"

static _Noreturn void fail(const char *why)
{
    fprintf(stderr, "tls-client: %s\n", why);
    exit(1);
}

static int connect_to(uint16_t port)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(connection, (struct sockaddr *)&address, sizeof address))
        fail("cannot connect");
    return connection;
}

int main(int argc, char **argv)
{
    if (argc != 4 || !*argv[2])
        fail("give ROOTS NAME PORT");
    signal(SIGPIPE, SIG_IGN);
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context || !check_peers(context, argv[1], argv[2]))
        fail("cannot load the roots");

    SSL *tls = SSL_new(context);
    if (!tls || !SSL_set_tlsext_host_name(tls, argv[2]) ||
        !SSL_set_fd(tls, connect_to((uint16_t)atoi(argv[3]))))
        fail("cannot set up TLS");
    if (SSL_connect(tls) != 1) {
        long verdict = SSL_get_verify_result(tls);
        fail(verdict == X509_V_OK ? "no handshake" : X509_verify_cert_error_string(verdict));
    }
    char text[4096];
    int size;
    while ((size = SSL_read(tls, text, sizeof text)) > 0)
        fwrite(text, 1, (size_t)size, stdout);
    if (SSL_get_error(tls, size) != SSL_ERROR_ZERO_RETURN)
        fail("the answer was cut off");
}
