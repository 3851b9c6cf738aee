/*
 * absent_regions NAME FILE: runs a region that needs a page that is absent, or not yet writable.
 * Around it are 32 idle threads, a large heap, and FILE as a sparse shared mapping. It prints the
 * region's result, how many KiB the process grew by, and how many KiB of the file were filled.
 */
#include <fcntl.h>
#include <peapods.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define LARGE (256 * MIB)
#define FILE_SIZE (32 * MIB)

PEAPODS_SECRET static char secret = 5;

/* Not static, so that the compiler keeps them. */
char *sparse, *heap, *global_pointer, global_array[4 * MIB];
static size_t resident_before;
static int sparse_file;

/* With the copies that writes after a fork make, which the RSS does not show. */
static size_t resident_kib(void)
{
    size_t kib, total = 0;
    char line[128];
    FILE *rollup = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, rollup))
        if (sscanf(line, "Private_Dirty: %zu", &kib) == 1)
            total += kib;
    fclose(rollup);
    return total;
}

static char *fresh(size_t size)
{
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, size, MADV_NOHUGEPAGE);
    return memory;
}

__attribute__((noinline)) static int store(char *to, size_t index)
{
    PEAPODS_START(NULL);
    to[index] = secret;
    PEAPODS_END();
    return to[index];
}

__attribute__((noinline)) static int load(const char *from, size_t index)
{
    PEAPODS_START(NULL);
    int sum = from[index] + secret;
    PEAPODS_END();
    return sum;
}

/* A megabyte of code, more than the kernel maps around a fault. */
__attribute__((noinline)) static void large(void)
{
    __asm__ volatile(".rept 16\n jmp 1f\n .fill 65536, 1, 0x90\n 1:\n .endr");
}

static int far_code(void)
{
    PEAPODS_START(NULL);
    large();
    int value = secret;
    PEAPODS_END();
    return value;
}

static int fresh_page(void)
{
    return store(fresh(4096), 0);
}

static int large_mapping(void)
{
    return store(fresh(LARGE) + 200 * MIB, 0);
}

static int indexed(void)
{
    return store(fresh(LARGE), 3 * MIB);
}

static int far_read(void)
{
    return load(fresh(LARGE), 200 * MIB);
}

/* The page was only read, so it is the zero page; and no pointer leads near it. */
static int far_resident(void)
{
    char *memory = fresh(LARGE);
    return store(memory, 200 * MIB + *(volatile char *)&memory[200 * MIB]);
}

struct link {
    struct link *next;
    char *data;
};

__attribute__((noinline)) static int store_at_end(const struct link *link)
{
    PEAPODS_START(NULL);
    *link->next->next->data = secret;
    PEAPODS_END();
    return *link->next->next->data;
}

static int linked(void)
{
    struct link *first = NULL;
    for (int i = 0; i < 3; i++) {
        struct link *link = (struct link *)fresh(MIB);
        *link = (struct link){first, fresh(MIB)};
        first = link;
    }
    return store_at_end(first);
}

static int through_global(void)
{
    global_pointer = fresh(LARGE) + 200 * MIB;
    PEAPODS_START(NULL);
    *global_pointer = secret;
    PEAPODS_END();
    return *global_pointer;
}

static int in_globals(void)
{
    PEAPODS_START(NULL);
    global_array[2 * MIB] = secret;
    PEAPODS_END();
    return global_array[2 * MIB];
}

static int listed(void)
{
    char *buffer = fresh(MIB);
    struct peapods_args args = {{{buffer + 4000, 200}}};
    PEAPODS_START(&args);
    int value = buffer[4100] += secret;
    PEAPODS_END();
    return value;
}

static int mapped_file(void)
{
    return load(mmap(NULL, FILE_SIZE, PROT_READ, MAP_PRIVATE, sparse_file, 0), MIB / 2);
}

static int shared_file(void)
{
    return store(sparse + 20 * MIB, 0);
}

/* The child shares every page, the heap's too, until it writes to it. */
static int forked(void)
{
    int status;
    if (fork())
        exit(wait(&status) < 0 ? 1 : WEXITSTATUS(status));
    resident_before = resident_kib();
    return store(heap + 10 * MIB, 0);
}

/* Too far from any pointer: every guess is made, and none helps. */
static int out_of_reach(void)
{
    return store(fresh(LARGE), 200 * MIB);
}

static void *wait_for_ever(void *unused)
{
    for (;;)
        pause();
    return unused;
}

static void report(void)
{
    struct stat file;
    fstat(sparse_file, &file);
    printf(" %zu %ld\n", resident_kib() - resident_before, file.st_blocks / 2);
    fflush(stdout);
}

#define USE(name) {#name, name}
static const struct {
    const char *name;
    int (*run)(void);
} uses[] = {USE(far_code),   USE(fresh_page),   USE(large_mapping), USE(indexed),
            USE(far_read),   USE(far_resident), USE(linked),        USE(through_global),
            USE(in_globals), USE(listed),       USE(mapped_file),   USE(shared_file),
            USE(forked),     USE(out_of_reach)};

/* The runtime ends a starved program with this. */
void __real__exit(int status);
void __wrap__exit(int status)
{
    report();
    __real__exit(status);
}

int main(int argc, char **argv)
{
    if (argc != 3 || (sparse_file = open(argv[2], O_RDWR | O_CREAT | O_EXCL, 0600)) < 0 ||
        ftruncate(sparse_file, FILE_SIZE))
        return 1;
    sparse = mmap(NULL, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, sparse_file, 0);
    heap = memset(fresh(80 * MIB), 1, 80 * MIB);
    for (int i = 0; i < 32; i++)
        pthread_create(&(pthread_t){0}, NULL, wait_for_ever, NULL);
    resident_before = resident_kib();
    for (size_t i = 0; i < sizeof uses / sizeof *uses; i++)
        if (!strcmp(argv[1], uses[i].name))
            printf("%d", uses[i].run());
    report();
    return 0;
}
