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

/* libcrypto leaves HMAC's pads and hash states, which do for the key, in registers and below us. */
__attribute__((noinline)) static void clean_up_after_libcrypto(void)
{
    unsigned char stack[32768];
    __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n pxor %%xmm\\n, %%xmm\\n\n.endr"
                     :
                     :
                     : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                       "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vzeroupper");
    if (__builtin_cpu_supports("avx512f"))
        __asm__ volatile(".irp n,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                         " vpxord %zmm\\n, %zmm\\n, %zmm\\n\n.endr");
    explicit_bzero(stack, sizeof stack);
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
    clean_up_after_libcrypto();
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
