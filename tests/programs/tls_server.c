/* A TLS server that forgets its sessions, or keeps them.
 *
 *   tls_server CERT KEY PORT forget|keep|free [SUITE]
 *
 * With `free`, it forgets them but for a copy of the master secret, freed unwiped. A suite whose
 * name does not start with TLS_ is one of TLS 1.2. In every case it keeps the client's random.
 */
#include <arpa/inet.h>
#include <malloc.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static SSL_CTX *context;
static const char *habit;
static _Alignas(4096) char stack[1 << 18];
unsigned char client_random[32];

static void need(int condition)
{
    if (!condition)
        _exit(99);
}

static void *allocate(size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return malloc(size);
}

static void release(void *block, const char *file, int line)
{
    (void)file, (void)line;
    if (block)
        explicit_bzero(block, malloc_usable_size(block));
    free(block);
}

static void *resize(void *block, size_t size, const char *file, int line)
{
    size_t old = malloc_usable_size(block);
    void *moved = malloc(size);
    if (block)
        memcpy(moved, block, old < size ? old : size);
    release(block, file, line);
    return moved;
}

static void free_unwiped(SSL *tls)
{
    unsigned char *volatile copy = malloc(128);
    SSL_SESSION_get_master_key(SSL_get_session(tls), copy + 32, 48);
    free(copy);
}

static void *converse(void *client)
{
    char byte;
    SSL *tls = SSL_new(context);
    SSL_set_fd(tls, *(int *)client);
    need(SSL_accept(tls) == 1);
    SSL_get_client_random(tls, client_random, sizeof client_random);
    SSL_read(tls, &byte, 1);
    if (!strcmp(habit, "free"))
        free_unwiped(tls);
    if (strcmp(habit, "keep"))
        SSL_free(tls);
    return NULL;
}

int main(int argc, char **argv)
{
    need(argc >= 5 && CRYPTO_set_mem_functions(allocate, resize, release));
    habit = argv[4];
    signal(SIGPIPE, SIG_IGN);
    context = SSL_CTX_new(TLS_server_method());
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    need(SSL_CTX_use_certificate_file(context, argv[1], SSL_FILETYPE_PEM) == 1);
    need(SSL_CTX_use_PrivateKey_file(context, argv[2], SSL_FILETYPE_PEM) == 1);
    if (argc > 5 && !strncmp(argv[5], "TLS_", 4))
        need(SSL_CTX_set_ciphersuites(context, argv[5]));
    else if (argc > 5)
        need(SSL_CTX_set_max_proto_version(context, TLS1_2_VERSION) &&
             SSL_CTX_set_cipher_list(context, argv[5]));

    struct sockaddr_in address = {AF_INET, htons(atoi(argv[3])), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    need(!bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, 4));
    /* Each connection has a thread, whose registers end with it and whose stack can be wiped. */
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, sizeof stack);
    for (;;) {
        pthread_t thread;
        int client = accept(listener, NULL, NULL);
        need(!pthread_create(&thread, &attributes, converse, &client));
        pthread_join(thread, NULL);
        explicit_bzero(stack, sizeof stack);
        close(client);
    }
}
