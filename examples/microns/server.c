/*
 * tls-server CERTIFICATE KEY PORT
 *
 * Greets each client on 127.0.0.1, over TLS 1.2 or 1.3. It prints its port, which the system
 * chooses if PORT is 0. Nothing here knows of microns: the split is all in private_key.c.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <openssl/err.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "private_key.h"

#define THREADS 4
#define PATIENCE_SECONDS 5

static SSL_CTX *context;
static int listener;

static _Noreturn void fail(const char *what)
{
    fprintf(stderr, "tls-server: cannot %s\n", what);
    exit(1);
}

/* A read with a time limit ends early if the process is stopped, as by a debugger. */
static bool shake_hands(SSL *tls)
{
    int result;
    do {
        errno = 0;
        result = SSL_accept(tls);
    } while (result != 1 && SSL_want_read(tls) && errno == EINTR);
    return result == 1;
}

static void greet(int connection)
{
    struct timeval patience = {PATIENCE_SECONDS, 0};
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    SSL *tls = SSL_new(context);
    if (tls && SSL_set_fd(tls, connection) && shake_hands(tls)) {
        char line[128];
        int size = snprintf(line, sizeof line, "hello over %s with %s\n", SSL_get_version(tls),
                            SSL_get_cipher(tls));
        if (SSL_write(tls, line, size) > 0)
            SSL_shutdown(tls);
    }
    SSL_free(tls);
    ERR_clear_error();
}

static void *serve(void *unused)
{
    for (;;) {
        int connection = accept(listener, NULL, NULL);
        if (connection >= 0) {
            greet(connection);
            close(connection);
        }
    }
    return unused;
}

static void listen_on(uint16_t port)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t size = sizeof address;
    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(listener, (struct sockaddr *)&address, size) || listen(listener, SOMAXCONN) ||
        getsockname(listener, (struct sockaddr *)&address, &size))
        fail("listen on that port");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        fail("start without CERTIFICATE KEY PORT");
    signal(SIGPIPE, SIG_IGN);
    /* With these suites the key only ever signs. Without resumption, it does so for each client. */
    context = SSL_CTX_new(TLS_server_method());
    if (!context || !SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20"))
        fail("set up TLS");
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_set_num_tickets(context, 0);
    if (SSL_CTX_use_certificate_chain_file(context, argv[1]) != 1)
        fail("load the certificate");
    if (!use_private_key(context, argv[2]))
        fail("load the certificate's key");

    listen_on((uint16_t)atoi(argv[3]));
    pthread_t thread;
    for (int i = 1; i < THREADS; i++)
        if (pthread_create(&thread, NULL, serve, NULL))
            fail("start a thread");
    serve(NULL);
}
