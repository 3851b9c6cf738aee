#include "secret_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <time.h>

#include "results.h"
#include "system.h"

#define SECRETMEM_MAGIC 0x5345434d
#define PROTECTION_KEYS 16

static bool has_secretmem;

/* Read-only after start-up. Whoever zeroed a number could keep its guard from closing. */
static struct PAGE_ALIGNED {
    int numbers[KEY_GUARD + 1]; /* zero for none */
} settled;
#define protection_keys (settled.numbers)

static void lacks(const char *what, bool is_accepted, const char *remedy)
{
    expect(is_accepted, "%s. See `pudica doctor`, or %s", what, remedy);
    warn("%s", what);
}

void secret_memory_init(bool accept_weak_storage, const char *remedy)
{
#ifdef PUDICA_LAB_PLAIN
    return;
#endif
    long probe = SYSTEM(memfd_secret, O_CLOEXEC);
    has_secretmem = probe >= 0 && !SYSTEM(close, probe);
    if (!has_secretmem)
        lacks("no memfd_secret: root could read the keys", accept_weak_storage, remedy);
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

void guards_init(bool accept_weak_storage, const char *remedy)
{
#ifdef PUDICA_LAB_PLAIN
    return;
#endif
    if (!allocate_guards())
        lacks("no protection keys: an over-read in the key process could reach the keys",
              accept_weak_storage, remedy);
    expect(!SYSTEM(mprotect, &settled, sizeof settled, PROT_READ),
           "cannot protect the guards' numbers");
}

bool has_secret_memory(void)
{
    return has_secretmem;
}

int secret_file(size_t size)
{
    int fd = (int)SYSTEM(memfd_secret, O_CLOEXEC);
    if (fd < 0)
        return fd;
    struct statfs kind = {0};
    expect(!SYSTEM(fstatfs, fd, &kind) && kind.f_type == SECRETMEM_MAGIC,
           "memfd_secret gave no secret file");
    int error = (int)SYSTEM(ftruncate, fd, size);
    if (error)
        SYSTEM(close, fd);
    return error ? error : fd;
}

bool bring_in(void *start, size_t size)
{
    char *pages = start;
    for (size_t at = 0; at < size; at += PAGE_BYTES) {
        if (SYSTEM(time, pages + at) < 0)
            return false;
        *(time_t *)(pages + at) = 0;
    }
    return true;
}

void secret_map(void *pages, size_t size, enum guard guard)
{
    const int access = PROT_READ | PROT_WRITE;
    int fd = has_secretmem ? secret_file(size) : -1;
    expect(fd >= 0 || !has_secretmem, "memfd_secret gave no secret file");
    int flags = MAP_SHARED | MAP_FIXED | (has_secretmem ? 0 : MAP_ANONYMOUS | MAP_LOCKED);
    if (SYSTEM(mmap, pages, size, access, flags, fd) < 0 || !bring_in(pages, size))
        stop("cannot lock memory for the keys: raise `ulimit -l`, or use fewer threads");
    /* Root could borrow an open descriptor and map the pages too. */
    expect(has_secretmem ? !SYSTEM(close, fd) : !SYSTEM(madvise, pages, size, MADV_DONTDUMP),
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
