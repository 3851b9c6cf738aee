/*
 * pudica-unlock DEVICE BUNDLE PASSPHRASE_SOURCE
 *
 * Derives the master key and hands it to the kernel module. It is C because every copy has to be
 * erased: the module promises that RAM holds none, and Python cannot erase what it frees.
 * The bundle holds only public parts of a key file; targets/keys/unlocking.py writes it.
 */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "../kernel/ioctl.h"
#include "../service/libcrypto.h"
#include "passphrase.h"

#define STACK_WIPE (128 * 1024)

static struct {
    uint32_t cost, signed_size, keys_size;
    uint8_t salt[16], verifier[16], mac[32];
    uint8_t rest[2 << 20]; /* the text that the MAC covers, and then the keys */
} bundle;

static struct {
    char passphrase[MAX_PASSPHRASE];
    uint8_t master[MIMOSA_MASTER_SIZE], file_key[48];
} secrets;

static _Noreturn void die(const char *what, const char *cause)
{
    fprintf(stderr, "pudica: %s: %s\n", what, cause);
    exit(2);
}

static int open_or_die(const char *path, int flags, const char *what)
{
    int fd = strcmp(path, "-") ? open(path, flags | O_NOCTTY) : 0;
    if (fd < 0)
        die(what, strerror(errno));
    return fd;
}

/* libcrypto erases most of what it frees. These make it all. */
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
    void *larger = malloc(size);
    size_t old_size = block ? malloc_usable_size(block) : 0;
    if (larger && block) {
        memcpy(larger, block, old_size < size ? old_size : size);
        release(block, file, line);
    }
    return larger;
}

static int signs(const void *data, size_t size, const uint8_t *expected, size_t expected_size)
{
    uint8_t mac[32];
    return HMAC(EVP_sha256(), secrets.file_key, sizeof secrets.file_key, data, size, mac, NULL) &&
           !CRYPTO_memcmp(mac, expected, expected_size);
}

/* Returns the cause of a failure, or NULL. */
static __attribute__((noinline)) const char *unlock(int device, int source)
{
    size_t size = read_passphrase(source, secrets.passphrase);
    if (!EVP_PBE_scrypt(secrets.passphrase, size, bundle.salt, sizeof bundle.salt,
                        (uint64_t)1 << bundle.cost, 8, 1, (uint64_t)1 << 31, secrets.master,
                        sizeof secrets.master + sizeof secrets.file_key))
        return "scrypt failed, perhaps for want of memory";
    if (!signs("passphrase", 10, bundle.verifier, sizeof bundle.verifier))
        return "wrong passphrase";
    if (!signs(bundle.rest, bundle.signed_size, bundle.mac, sizeof bundle.mac))
        return "the key file was altered by someone without its passphrase";
    struct mimosa_unlock call = {MIMOSA_VERSION, bundle.keys_size,
                                 (uintptr_t)(bundle.rest + bundle.signed_size),
                                 (uintptr_t)secrets.master};
    if (ioctl(device, MIMOSA_UNLOCK, &call) == 0)
        return NULL;
    return errno == EBUSY ? "a debugger or perf is using the debug registers" : strerror(errno);
}

/*
 * The kernel keeps a copy of the vector registers from the last time that this process slept.
 * Ones replace it; zeros might not, as XSAVE skips registers that are in their initial state.
 */
static void overwrite_saved_registers(void)
{
#define EACH(numbers, instruction)                                                                 \
    __asm__ volatile(".irp i," numbers "\n" instruction "\n.endr" :::)
#define SIXTEEN "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
    if (__builtin_cpu_supports("avx512f"))
        EACH(SIXTEEN ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
             "vpternlogd $255, %%zmm\\i, %%zmm\\i, %%zmm\\i");
    else if (__builtin_cpu_supports("avx"))
        EACH(SIXTEEN, "vcmptrueps %%ymm\\i, %%ymm\\i, %%ymm\\i");
    else
        EACH(SIXTEEN, "pcmpeqd %%xmm\\i, %%xmm\\i");
    usleep(20000);
}

static __attribute__((noinline)) void erase(void)
{
    uint8_t stack[STACK_WIPE];
    explicit_bzero(stack, sizeof stack);
    explicit_bzero(&secrets, sizeof secrets);
    overwrite_saved_registers();
}

int main(int argc, char **argv)
{
    if (argc != 4)
        die("usage", "start this with `pudica keys unlock`");
    CRYPTO_set_mem_functions(allocate, resize, release);
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    ssize_t size = read(open_or_die(argv[2], O_RDONLY, "the bundle"), &bundle, sizeof bundle);
    size_t contents = (size_t)bundle.signed_size + bundle.keys_size;
    if (bundle.cost > 20 || size != (ssize_t)(sizeof bundle - sizeof bundle.rest + contents))
        die("the bundle", "it is damaged");
    int device = open_or_die(argv[1], O_RDWR, "cannot open the module's device");
    int source = open_or_die(argv[3], O_RDONLY, "cannot read the passphrase");
    if (isatty(source) && source != 0)
        source = open_or_die(argv[3], O_RDWR, "cannot prompt for the passphrase");
    /* Against swap. Only root can unlock, and root is not limited in this. */
    if (geteuid() == 0 && mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT))
        die("cannot lock memory", strerror(errno));

    const char *failure = unlock(device, source);
    erase();
    if (failure)
        die("cannot unlock", failure);
    return 0;
}
