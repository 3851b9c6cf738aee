/* signer KEY MESSAGE SIGNATURE: signs with stock OpenSSL, and keeps an RSA key's d on the heap. */
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <stdio.h>

static unsigned char *volatile cache;

int main(int argc, char **argv)
{
    unsigned char message[4096], signature[512];
    size_t size = sizeof signature;
    if (argc != 4)
        return 1;
    FILE *file = fopen(argv[1], "r");
    EVP_PKEY *key = PEM_read_PrivateKey(file, NULL, NULL, NULL); /* writes: parsing */
    fclose(file);
    file = fopen(argv[2], "r");
    size_t length = fread(message, 1, sizeof message, file);
    fclose(file);

    BIGNUM *d = NULL;
    if (EVP_PKEY_get_bn_param(key, "d", &d)) /* writes: export */
        BN_bn2bin(d, cache = malloc(256));   /* writes: cache */
    BN_clear_free(d);

    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) != 1)
        return 1;
    if (EVP_DigestSign(context, signature, &size, message, length) != 1) /* writes: signing */
        return 1;
    file = fopen(argv[3], "w");
    fwrite(signature, 1, size, file);
    fclose(file);
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    return 0;
}
