/*
 * signer KEY MESSAGE: prints an HMAC-SHA-256 in hex. Build it with -DFIXED for the mended version.
 */
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CAPACITY 4096

/* Not stdio, whose buffer would keep a second copy. */
static ssize_t read_file(const char *path, unsigned char *buffer)
{
    int fd = open(path, O_RDONLY);
    ssize_t size = read(fd, buffer, CAPACITY);
    close(fd);
    return size;
}

struct signer {
    unsigned char message[CAPACITY], key[CAPACITY];
};

int main(int argc, char **argv)
{
    unsigned char mac[32];
    struct signer *signer = malloc(sizeof *signer);
    if (argc != 3 || !signer)
        return 2;
    ssize_t key_size = read_file(argv[1], signer->key), size = read_file(argv[2], signer->message);
    if (key_size <= 0 || size < 0 ||
        !HMAC(EVP_sha256(), signer->key, (int)key_size, signer->message, (size_t)size, mac, NULL))
        return 1;
    for (size_t i = 0; i < sizeof mac; i++)
        printf("%02x", mac[i]);
    puts("");

#ifdef FIXED
    explicit_bzero(signer, sizeof *signer);
#else
    memset(signer, 0,
           sizeof *signer); /* a store before free() is dead, so the optimiser drops it */
#endif
    free(signer);
    return 0;
}
