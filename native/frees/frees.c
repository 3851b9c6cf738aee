/*
 * libfrees.so: shows the supervisor each block that a program frees, or that realloc moves.
 *
 * Small blocks gather in logs, which the supervisor empties when told that one is full, and when
 * a thread ends. It reads large ones in place. lab/check/capture/free_log.py is the other side.
 *
 * The hook needs no descriptor and no call but munmap, so it works in a sandbox. It never waits
 * for a lock, so it works in a signal handler. Its copies pass through no register and no stack.
 */
#include <dlfcn.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define EXPORTED __attribute__((visibility("default")))
#define MAGIC 0x7075646963616672
#define LOGS 8
#define LOG_SIZE (256 << 10)
#define LARGEST_LOGGED (32 << 10)
#define PLANTED_SIZE 64
#define SMALLEST_CHUNK 32 /* glibc splits nothing less off a block */

enum message { LOG_IS_FULL, READ_BLOCK, FILL_PLANTED };
enum fate { FREED, MOVED, CUT_OFF };

struct record {
    uint64_t address;
    uint32_t size, fate; /* the block's bytes follow */
};

struct log {
    _Atomic uint64_t used;
    uint64_t taken; /* the supervisor's own: how far it has read */
    _Atomic uint64_t busy;
    unsigned char records[LOG_SIZE - 3 * sizeof(uint64_t)];
};

/* The supervisor finds this by its name. A fork inherits the flag, and starts with empty logs. */
EXPORTED struct {
    _Atomic uint64_t has_freed;
    _Alignas(4096) struct log logs[LOGS];
} pudica_frees;

static void (*_Atomic next_free)(void *);
static void *(*next_realloc)(void *, size_t);
static void *(*next_malloc)(size_t);
static size_t (*size_of)(void *); /* NULL if the allocator is not the C library's */

/* The kernel refuses to unmap no bytes, but the supervisor has seen the call by then. */
static void tell(enum message message, enum fate fate, const void *data, size_t size,
                 uintptr_t address)
{
    register uint64_t r10 __asm__("r10") = message | (uint64_t)fate << 8;
    register uint64_t r8 __asm__("r8") = size;
    register uint64_t r9 __asm__("r9") = address;
    long number = SYS_munmap;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(data), "S"(0L), "d"(MAGIC), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
}

static void copy(void *to, const void *from, size_t size)
{
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

static void wipe(void *data, size_t size)
{
    __asm__ volatile("rep stosb" : "+D"(data), "+c"(size) : "a"(0) : "memory");
}

/* Shows `data`, which holds what the block at `address` held. A size is a multiple of 8. */
static void show(enum fate fate, const void *data, size_t size, uintptr_t address)
{
    for (int i = 0; i < LOGS && size <= LARGEST_LOGGED; i++) {
        struct log *log = &pudica_frees.logs[i];
        if (atomic_exchange(&log->busy, 1))
            continue;
        size_t needed = sizeof(struct record) + size;
        if (log->used + needed > sizeof log->records)
            tell(LOG_IS_FULL, fate, log, 0, 0);
        bool has_room = log->used + needed <= sizeof log->records; /* unless no one listens */
        if (has_room) {
            struct record *record = (struct record *)(log->records + log->used);
            *record = (struct record){address, (uint32_t)size, fate};
            copy(record + 1, data, size);
            atomic_store_explicit(&log->used, log->used + needed, memory_order_release);
        }
        atomic_store_explicit(&log->busy, 0, memory_order_release);
        if (has_room)
            return;
    }
    tell(READ_BLOCK, fate, data, size, address);
}

static bool in_same_library(void *one, void *other)
{
    Dl_info a, b;
    return dladdr(one, &a) && dladdr(other, &b) && a.dli_fbase == b.dli_fbase;
}

/* Returns false only inside dlsym, which may itself free. Other constructors can come first. */
static bool find_allocator(void)
{
    static __thread volatile bool searching __attribute__((tls_model("initial-exec")));
    if (next_free || searching)
        return next_free;
    searching = true;
    void *found = dlsym(RTLD_NEXT, "free"), *measure = dlsym(RTLD_NEXT, "malloc_usable_size");
    next_realloc = dlsym(RTLD_NEXT, "realloc");
    next_malloc = dlsym(RTLD_NEXT, "malloc");
    /* Another allocator has more ways to free, such as its own operator delete. */
    if (in_same_library(found, dlsym(RTLD_NEXT, "gnu_get_libc_version")))
        size_of = measure;
    madvise(pudica_frees.logs, sizeof pudica_frees.logs, MADV_WIPEONFORK);
    next_free = found;
    searching = false;
    return true;
}

__attribute__((constructor)) static void start(void)
{
    find_allocator();
}

static void show_and_wipe(enum fate fate, unsigned char *data, size_t size)
{
    show(fate, data, size, (uintptr_t)data);
    /* Or the block's next owner would be blamed for it too. A large one may be all untouched. */
    if (size <= LARGEST_LOGGED)
        wipe(data, size);
}

static void release(void *block)
{
    show_and_wipe(FREED, block, size_of(block));
    next_free(block);
}

/* The control: with a program's first block goes one that the supervisor has filled. */
static void plant_once(void)
{
    if (pudica_frees.has_freed || atomic_exchange(&pudica_frees.has_freed, 1))
        return;
    void *block = next_malloc(PLANTED_SIZE);
    tell(FILL_PLANTED, FREED, block, PLANTED_SIZE, 0);
    if (block)
        release(block);
}

EXPORTED void free(void *block)
{
    if (!block || !find_allocator())
        return;
    if (!size_of) {
        next_free(block);
        return;
    }
    plant_once();
    release(block);
}

EXPORTED void *realloc(void *block, size_t size)
{
    if (!find_allocator())
        return NULL;
    if (!block || !size_of)
        return next_realloc(block, size);
    plant_once();
    size_t old_size = size_of(block), kept = size < old_size ? size & ~(size_t)7 : old_size;
    uintptr_t address = (uintptr_t)block;
    if (!size)
        show_and_wipe(FREED, block, old_size);
    else if (size < old_size && old_size - size >= SMALLEST_CHUNK)
        show(CUT_OFF, (unsigned char *)block + kept, old_size - kept, address + kept);
    void *result = next_realloc(block, size);
    /* Only now is it known to have moved, and the new block holds what the old one was left with.
     */
    if (result && (uintptr_t)result != address)
        show(MOVED, result, kept, address);
    return result;
}
