/* pudica-load KIND SECONDS: cache and memory pressure that stops by itself. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define LINE 64
#define PAGE 4096
#define MIB ((size_t)1 << 20)
#define MAX_SECONDS 900

/* Twice the last-level cache, within bounds. */
static size_t beyond_caches(void)
{
    long reported = sysconf(_SC_LEVEL3_CACHE_SIZE);
    size_t size = reported > 0 ? 2 * (size_t)reported : 0;
    return size < 64 * MIB ? 64 * MIB : size > 512 * MIB ? 512 * MIB : size;
}

/* Tells the lab, which then starts to measure. */
static void *ready_memory(size_t size)
{
    void *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory == MAP_FAILED || write(STDOUT_FILENO, "!", 1) != 1)
        exit(1);
    return memory;
}

/* STREAM's triad. */
static void stream(void)
{
    size_t count = beyond_caches() / 2 / sizeof(double);
    double *a = ready_memory(3 * count * sizeof(double)), *b = a + count, *c = b + count;
    for (;;) {
        for (size_t i = 0; i < count; i++)
            a[i] = b[i] + 3.0 * c[i];
        __asm__ volatile("" : : "r"(a) : "memory");
    }
}

/* In an order that prefetchers cannot follow. An inclusive cache then evicts from other cores. */
static void thrash(void)
{
    size_t lines = beyond_caches() / LINE;
    volatile uint8_t *memory = ready_memory(lines * LINE);
    for (uint64_t state = 1;; state = state * 6364136223846793005u + 1442695040888963407u)
        memory[((state >> 32) * lines >> 32) * LINE]++;
}

/* Lines a page apart share a set of the first-level cache. Each set is flooded in turn. */
static void same_set(void)
{
    enum { LINES_PER_SET = 24, ROUNDS = 16 };
    volatile uint8_t *memory = ready_memory(LINES_PER_SET * PAGE);
    for (size_t set = 0;; set = (set + 1) % (PAGE / LINE))
        for (size_t i = 0; i < ROUNDS * LINES_PER_SET; i++)
            memory[i % LINES_PER_SET * PAGE + set * LINE]++;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } kinds[] = {{"stream", stream}, {"thrash", thrash}, {"same-set", same_set}};
    int seconds = argc == 3 ? atoi(argv[2]) : 0;
    for (size_t i = 0; seconds > 0 && seconds <= MAX_SECONDS && i < 3; i++) {
        if (strcmp(argv[1], kinds[i].name) == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            alarm((unsigned)seconds);
            kinds[i].run();
        }
    }
    fprintf(stderr, "usage: pudica-load stream|thrash|same-set SECONDS (1 to %d)\n", MAX_SECONDS);
    return 2;
}
