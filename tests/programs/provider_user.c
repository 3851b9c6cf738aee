/* An ordinary OpenSSL program: provider_user MODE KEY.pem PUBLIC.pem. It verifies every result. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/rsa.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__))
#define THREADS 40 /* more than the provider keeps connections for */

static EVP_PKEY *key, *public;

static void fail(int line)
{
    fprintf(stderr, "line %d failed\n", line);
    ERR_print_errors_fp(stderr);
    _exit(1);
}

static int sign_with(EVP_MD_CTX *signer)
{
    unsigned char message[16], signature[512];
    size_t size = sizeof signature;
    CHECK(RAND_bytes(message, sizeof message));
    if (EVP_DigestSign(signer, signature, &size, message, sizeof message) != 1)
        return 0;
    EVP_MD_CTX *verifier = EVP_MD_CTX_new();
    CHECK(EVP_DigestVerifyInit(verifier, NULL, EVP_sha384(), NULL, public) == 1);
    CHECK(EVP_DigestVerify(verifier, signature, size, message, sizeof message) == 1);
    EVP_MD_CTX_free(verifier);
    return 1;
}

static int sign(void)
{
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    CHECK(EVP_DigestSignInit(signer, NULL, EVP_sha384(), NULL, key) == 1);
    int done = sign_with(signer);
    EVP_MD_CTX_free(signer);
    return done;
}

static void *sign_often(void *unused)
{
    for (int i = 0; i < 30; i++)
        CHECK(sign());
    return unused;
}

static void in_threads(int count, void (*meanwhile)(void))
{
    pthread_t threads[THREADS];
    for (int i = 0; i < count; i++)
        CHECK(!pthread_create(&threads[i], NULL, sign_often, NULL));
    meanwhile();
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

/* Parent and children would take each other's replies, if they shared the first connection. */
static void in_children(void)
{
    CHECK(sign());
    for (int i = 0; i < 4; i++)
        if (fork() == 0)
            _exit(sign_often(NULL) != NULL);
    sign_often(NULL);
    for (int status; wait(&status) > 0;)
        CHECK(status == 0);
}

/* As a daemon does: the provider's descriptor is closed, and its number is used again. */
static void closing_descriptors(void)
{
    int ends[2];
    char got;
    CHECK(sign());
    for (int fd = 3; fd < 64; fd++)
        close(fd);
    CHECK(!pipe(ends));
    CHECK(sign());
    CHECK(write(ends[1], "x", 1) == 1 && read(ends[0], &got, 1) == 1 && got == 'x');
}

static void reusing_contexts(void)
{
    EVP_PKEY *copy = EVP_PKEY_dup(key);
    EVP_MD_CTX *signer = EVP_MD_CTX_new(), *second = EVP_MD_CTX_new();
    EVP_PKEY_CTX *inner;
    CHECK(copy && EVP_PKEY_eq(copy, public) == 1 && EVP_PKEY_eq(public, copy) == 1);
    CHECK(EVP_DigestSignInit(signer, &inner, EVP_sha384(), NULL, copy) == 1);
    EVP_PKEY_free(copy);
    CHECK(EVP_PKEY_CTX_set_signature_md(inner, EVP_sha3_384()) <= 0);
    CHECK(EVP_MD_CTX_copy_ex(second, signer) && sign_with(signer));
    CHECK(EVP_DigestSignInit(signer, NULL, NULL, NULL, NULL) == 1 && sign_with(signer));
    EVP_MD_CTX_free(signer);
    CHECK(sign_with(second));
    EVP_MD_CTX_free(second);
}

/* Whether a premaster secret comes back. If not, random bytes must, and never an error. */
static int premaster_survives(unsigned version, size_t length, int padding)
{
    unsigned char secret[512] = {version >> 8, version & 0xff, 7}, sealed[512], out[2][48];
    unsigned hello = 0x0303, mode = RSA_PKCS1_WITH_TLS_PADDING;
    size_t size = sizeof sealed;
    OSSL_PARAM params[] = {OSSL_PARAM_uint(OSSL_ASYM_CIPHER_PARAM_PAD_MODE, &mode),
                           OSSL_PARAM_uint(OSSL_ASYM_CIPHER_PARAM_TLS_CLIENT_VERSION, &hello),
                           OSSL_PARAM_END};
    params[0].data_type = OSSL_PARAM_INTEGER;
    EVP_PKEY_CTX *sender = EVP_PKEY_CTX_new(public, NULL), *receiver = EVP_PKEY_CTX_new(key, NULL);
    CHECK(EVP_PKEY_encrypt_init(sender) == 1 && EVP_PKEY_CTX_set_rsa_padding(sender, padding) == 1);
    CHECK(EVP_PKEY_encrypt(sender, sealed, &size, secret, length) == 1);
    CHECK(EVP_PKEY_decrypt_init_ex(receiver, params) == 1);
    for (int i = 0; i < 2; i++) {
        size_t got = sizeof out[i];
        CHECK(EVP_PKEY_decrypt(receiver, out[i], &got, sealed, size) == 1 && got == 48);
    }
    EVP_PKEY_CTX_free(sender);
    EVP_PKEY_CTX_free(receiver);
    int survived = !memcmp(out[0], secret, 48);
    CHECK(survived == !memcmp(out[0], out[1], 48));
    return survived;
}

static void premasters(void)
{
    CHECK(premaster_survives(0x0303, 48, RSA_PKCS1_PADDING));
    CHECK(!premaster_survives(0x0301, 48, RSA_PKCS1_PADDING));
    CHECK(!premaster_survives(0x0000, 48, RSA_PKCS1_PADDING));
    CHECK(!premaster_survives(0x0303, 49, RSA_PKCS1_PADDING));
    CHECK(!premaster_survives(0x0303, (size_t)EVP_PKEY_get_size(key), RSA_NO_PADDING));
}

/* One signature for each line of input, and one line of output for each. */
static void on_demand(void)
{
    while (getchar() != EOF) {
        const char *reason = "signed";
        if (!sign())
            ERR_peek_error_data(&reason, NULL);
        puts(reason);
        fflush(stdout);
        ERR_clear_error();
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    BIO *private_file = BIO_new_file(argv[2], "r"), *public_file = BIO_new_file(argv[3], "r");
    CHECK(key = PEM_read_bio_PrivateKey(private_file, NULL, NULL, NULL));
    CHECK(public = PEM_read_bio_PUBKEY(public_file, NULL, NULL, NULL));
    BIO_free(private_file);
    BIO_free(public_file);

    if (!strcmp(argv[1], "threads"))
        in_threads(THREADS, premasters);
    else if (!strcmp(argv[1], "fork"))
        in_children();
    else if (!strcmp(argv[1], "daemon"))
        closing_descriptors();
    else if (!strcmp(argv[1], "contexts"))
        reusing_contexts();
    else if (!strcmp(argv[1], "premaster"))
        premasters();
    else if (!strcmp(argv[1], "on-demand"))
        on_demand();
    else
        CHECK(!"a known mode");
    EVP_PKEY_free(key);
    EVP_PKEY_free(public);
    key = public = NULL;
    return 0;
}
