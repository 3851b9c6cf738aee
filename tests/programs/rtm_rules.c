/* rtm_rules NAME: runs one small transaction, and prints its status and a shared variable. */
#include <immintrin.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static volatile int shared;
static volatile char lines[32 * 4096] __attribute__((aligned(4096)));

static void commit(void)
{
    shared += _xtest() != 0;
}

static void explicit_abort(void)
{
    _xabort(0x42);
}

static void nested_commit(void)
{
    if (_xbegin() == _XBEGIN_STARTED)
        _xend();
    shared += _xtest() != 0;
}

static void nested_abort(void)
{
    if (_xbegin() == _XBEGIN_STARTED)
        _xabort(7);
}

static void system_call(void)
{
    __asm__ volatile("mov $39, %%eax; syscall" ::: "rax", "rcx", "r11");
}

static void fault(void)
{
    static int *volatile nowhere;
    *nowhere = 1;
}

static void one_cache_set(void)
{
    for (int i = 0; i < 32; i++)
        lines[4096 * i] = 1;
}

static void identify_cpu(void)
{
    __asm__ volatile("xor %%eax, %%eax; cpuid" ::: "rax", "rbx", "rcx", "rdx");
}

static void spin_hint(void)
{
    _mm_pause();
}

static void write_to_constant(void)
{
    static const int constant = 1;
    static const int *volatile place = &constant;
    *(volatile int *)place = *(const volatile int *)place + 1;
}

static void half_a_cache_set(void)
{
    for (int i = 0; i < 3; i++)
        lines[4096 * i + 2048] = 1;
}

static void beyond_the_cache(void)
{
    for (size_t i = 0; i < sizeof lines; i += 64)
        lines[i] = 1;
}

static void nest(int depth)
{
    if (depth && _xbegin() == _XBEGIN_STARTED) {
        nest(depth - 1);
        _xend();
    }
}

static void too_deep(void)
{
    nest(64);
}

/* The other thread keeps writing the next byte. */
static void conflict(void)
{
    lines[0]++;
    for (volatile int i = 0; i < 20000; i++) {
    }
}

static void *keep_writing(void *unused)
{
    for (;;)
        lines[1]++;
    return unused;
}

/* An abort restores general and vector registers alike. */
static int registers_roll_back(void)
{
    long general = 1;
    __m128i vector = _mm_set1_epi32(1);
    __asm__ volatile("xbegin 1f; inc %0; paddd %1, %1; xabort $1; 1:"
                     : "+r"(general), "+x"(vector)
                     :
                     : "rax", "cc");
    return printf("%ld %d\n", general, _mm_cvtsi128_si32(vector)) < 0;
}

/* Whether the threads meet is a matter of luck, so it tries until they do. */
static int first_conflict(void)
{
    pthread_t thread;
    unsigned status = 0;
    pthread_create(&thread, NULL, keep_writing, NULL);
    for (time_t end = time(NULL) + 20;
         (status == ~0u || !(status & _XABORT_CONFLICT)) && time(NULL) < end;) {
        shared = 1;
        if ((status = _xbegin()) == _XBEGIN_STARTED) {
            shared = 2;
            conflict();
            _xend();
        }
    }
    return printf("%x %d\n", status, shared) < 0;
}

/* A neighbour may abort any one try, with a status of its own. This prints what most tries give. */
static int usual_outcome(void (*body)(void))
{
    unsigned usual_status = 0;
    int usual_shared = 0, lead = 0;
    for (int try = 0; try < 31; try++) {
        shared = 1;
        unsigned status = _xbegin();
        if (status == _XBEGIN_STARTED) {
            shared = 2;
            body();
            _xend();
        }
        if (lead == 0)
            usual_status = status, usual_shared = shared;
        lead += status == usual_status && shared == usual_shared ? 1 : -1;
    }
    return printf("%x %d\n", usual_status, usual_shared) < 0;
}

static void untrusted_instruction(void)
{
    __asm__ volatile("vpxor %%xmm1, %%xmm2, %%xmm3" ::: "xmm3");
}

#define RULE(name) {#name, name}
static const struct {
    const char *name;
    void (*body)(void);
} rules[] = {RULE(commit),           RULE(explicit_abort),
             RULE(nested_commit),    RULE(nested_abort),
             RULE(system_call),      RULE(fault),
             RULE(one_cache_set),    RULE(identify_cpu),
             RULE(spin_hint),        RULE(write_to_constant),
             RULE(half_a_cache_set), RULE(beyond_the_cache),
             RULE(too_deep),         RULE(untrusted_instruction)};

int main(int argc, char **argv)
{
    memset((char *)lines, 0, sizeof lines);
    if (argc == 2 && !strcmp(argv[1], "registers"))
        return registers_roll_back();
    if (argc == 2 && !strcmp(argv[1], "conflict"))
        return first_conflict();
    for (size_t i = 0; argc == 2 && i < sizeof rules / sizeof rules[0]; i++) {
        if (strcmp(argv[1], rules[i].name))
            continue;
        return usual_outcome(rules[i].body);
    }
    return 2;
}
