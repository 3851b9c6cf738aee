/* rsa KEY MESSAGE: prints an RSA signature in hex. It has no fault: its copies are OpenSSL's. */
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    unsigned char message[4096], signature[512];
    size_t size = sizeof signature;
    FILE *pem = argc == 3 ? fopen(argv[1], "r") : NULL, *text = pem ? fopen(argv[2], "r") : NULL;
    if (!text)
        return 2;
    setvbuf(pem, NULL, _IONBF, 0); /* or stdio's buffer would keep the whole key */
    EVP_PKEY *key = PEM_read_PrivateKey(pem, NULL, NULL, NULL);
    size_t length = fread(message, 1, sizeof message, text);

    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!key || EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) != 1 ||
        EVP_DigestSign(context, signature, &size, message, length) != 1)
        return 1;
    for (size_t i = 0; i < size; i++)
        printf("%02x", signature[i]);
    puts("");
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    return 0;
}
