/*
 * keeper MODE KEY.der MESSAGE [SIGNATURE]: signs, wipes the key, and keeps one value that gives the
 * key away. The modes are half, sum, multiple, nonce and inverse; any other keeps nothing.
 * With "released" before the mode, the value is in a page that is unmapped before the end.
 */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <fcntl.h>
#include <malloc.h>
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <openssl/rsa.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096
#define UNUSED __attribute__((unused))

static unsigned char der[4096], message[4096], digest[32], signature[512];

static void *get(size_t size, UNUSED const char *file, UNUSED int line)
{
    return malloc(size);
}

static void drop(void *block, UNUSED const char *file, UNUSED int line)
{
    if (block)
        explicit_bzero(block, malloc_usable_size(block));
    free(block);
}

static void *grow(void *block, size_t size, const char *file, int line)
{
    void *moved = malloc(size);
    if (block)
        memcpy(moved, block, malloc_usable_size(block) < size ? malloc_usable_size(block) : size);
    drop(block, file, line);
    return moved;
}

static __attribute__((noinline)) unsigned sign(char **argv, unsigned char *kept)
{
    const unsigned char *at = der;
    const char *mode = argv[1];
    unsigned size = 0;
    EVP_PKEY *key = d2i_AutoPrivateKey(NULL, &at, read(open(argv[2], O_RDONLY), der, sizeof der));
    SHA256(message, read(open(argv[3], O_RDONLY), message, sizeof message), digest);
    BN_CTX *context = BN_CTX_new();
    BIGNUM *value = BN_new(), *number = BN_new(), *inverse = NULL, *r = NULL;
    if (EVP_PKEY_is_a(key, "RSA")) {
        RSA *rsa = EVP_PKEY_get1_RSA(key);
        RSA_sign(NID_sha256, digest, sizeof digest, signature, &size, rsa);
        if (strstr(mode, "half"))
            BN_mod(value, BN_bin2bn(signature, size, number), RSA_get0_q(rsa), context);
        if (strstr(mode, "sum"))
            BN_add(value, RSA_get0_p(rsa), RSA_get0_q(rsa));
        if (strstr(mode, "multiple"))
            BN_mul(value, RSA_get0_p(rsa), BN_bin2bn(digest, sizeof digest, number), context);
        RSA_free(rsa);
    } else {
        EC_KEY *curve = EVP_PKEY_get1_EC_KEY(key);
        ECDSA_sign_setup(curve, context, &inverse, &r);
        ECDSA_sign_ex(0, digest, sizeof digest, signature, &size, inverse, r, curve);
        if (strstr(mode, "nonce"))
            BN_mod_inverse(value, inverse, EC_GROUP_get0_order(EC_KEY_get0_group(curve)), context);
        if (strstr(mode, "inverse"))
            BN_copy(value, inverse);
        EC_KEY_free(curve);
    }
    BN_bn2lebinpad(value, kept, 512);
    BN_free(value), BN_free(number), BN_free(inverse), BN_free(r);
    BN_CTX_free(context), EVP_PKEY_free(key);
    explicit_bzero(der, sizeof der);
    return size;
}

static __attribute__((noinline)) void wipe_stack_and_registers(void)
{
    char stack[1 << 16];
    explicit_bzero(stack, sizeof stack);
    __asm__ volatile("vzeroall");
    if (__builtin_cpu_supports("avx512f"))
        __asm__ volatile(".irp i,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                         "vpxord %zmm\\i,%zmm\\i,%zmm\\i\n.endr");
}

int main(int argc, char **argv)
{
    CRYPTO_set_mem_functions(get, grow, drop);
    void *kept = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned size = sign(argv, kept);
    wipe_stack_and_registers();
    if (strstr(argv[1], "released"))
        munmap(kept, PAGE);
    if (argc > 4)
        return write(creat(argv[4], 0600), signature, size) != size;
    for (unsigned i = 0; i < size; i++)
        printf("%02x", signature[i]);
    return puts("") < 0 || !size;
}
