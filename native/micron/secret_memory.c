#include "secret_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "system.h"

#ifndef SYS_memfd_secret
#define SYS_memfd_secret 447
#endif
#define SECRETMEM_MAGIC 0x5345434d
#define PROTECTION_KEYS 16
#define ADVICE ". See `pudica doctor`, or pass --accept-weak-storage"
#define NO_SECRETMEM "no memfd_secret: root could read the keys"
#define NO_GUARDS "no protection keys: an over-read in the key process could reach the keys"

static bool has_secretmem;

/* Read-only after start-up. Whoever zeroed a number could keep its guard from closing. */
static struct PAGE_ALIGNED {
    int numbers[KEY_GUARD + 1]; /* zero for none */
} settled;
#define protection_keys (settled.numbers)

static int new_secret_file(void)
{
    return (int)syscall(SYS_memfd_secret, O_CLOEXEC);
}

static bool allocate_guards(void)
{
    int first = pkey_alloc(0, PKEY_DISABLE_ACCESS), second = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    if (first == -1 || second == -1)
        return false;
    /* Key 0 is the one that all ordinary memory has. */
    expect(first > 0 && first < PROTECTION_KEYS && second > 0 && second < PROTECTION_KEYS &&
               first != second,
           "pkey_alloc gave a key that protects nothing");
    protection_keys[CHANNEL_GUARD] = first;
    protection_keys[KEY_GUARD] = second;
    return true;
}

void secret_memory_init(bool accept_weak_storage)
{
#ifdef PUDICA_LAB_PLAIN
    return;
#endif
    int probe = new_secret_file();
    has_secretmem = probe >= 0 && !close(probe);
    bool has_guards = allocate_guards();
    expect(!mprotect(&settled, sizeof settled, PROT_READ), "cannot protect the guards' numbers");
    expect(has_secretmem || accept_weak_storage, NO_SECRETMEM ADVICE);
    expect(has_guards || accept_weak_storage, NO_GUARDS ADVICE);
    if (!has_secretmem)
        warn(NO_SECRETMEM);
    if (!has_guards)
        warn(NO_GUARDS);
}

static int secret_file(size_t size)
{
    int fd = new_secret_file();
    struct statfs kind = {0};
    expect(fd >= 0 && !fstatfs(fd, &kind) && kind.f_type == SECRETMEM_MAGIC &&
               !ftruncate(fd, (off_t)size),
           "memfd_secret gave no secret file");
    return fd;
}

/*
 * Some kernels count a secret page against the limit only when it is first touched, and answer
 * with SIGBUS. Here the kernel touches each one, which gives an error instead, and gives it now.
 */
static bool bring_in(char *pages, size_t size)
{
    for (size_t at = 0; at < size; at += PAGE_BYTES) {
        if (syscall(SYS_time, pages + at) == -1)
            return false;
        *(time_t *)(pages + at) = 0;
    }
    return true;
}

void secret_map(void *pages, size_t size, enum guard guard)
{
    const int access = PROT_READ | PROT_WRITE;
    int fd = has_secretmem ? secret_file(size) : -1;
    int flags = MAP_SHARED | MAP_FIXED | (has_secretmem ? 0 : MAP_ANONYMOUS | MAP_LOCKED);
    void *result = mmap(pages, size, access, flags, fd, 0);
    if (result == MAP_FAILED || !bring_in(pages, size))
        stop("cannot lock memory for the keys: raise `ulimit -l`, or use fewer threads");
    expect(result == pages, "mmap gave another address than the one asked for");
    /* Root could borrow an open descriptor and map the pages too. */
    expect(has_secretmem ? !close(fd) : !madvise(pages, size, MADV_DONTDUMP),
           "cannot hide the keys' memory");
    if (protection_keys[guard])
        expect(!pkey_mprotect(pages, size, access, protection_keys[guard]),
               "cannot guard the keys' memory");
}

void guard_open(enum guard guard)
{
    if (protection_keys[guard])
        pkey_set(protection_keys[guard], 0);
}

void guard_close(enum guard guard)
{
    if (protection_keys[guard])
        pkey_set(protection_keys[guard], PKEY_DISABLE_ACCESS);
}
