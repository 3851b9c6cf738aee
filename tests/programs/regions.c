/* regions NAME: uses of regions whose output must not depend on the compiler, and some misuses. */
#include <assert.h>
#include <errno.h>
#include <peapods.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

PEAPODS_SECRET static unsigned counter = 5;
PEAPODS_SECRET static char word[21] = "twenty letters long.";

struct triple {
    long a, b, c;
};

/* The runtime has one too. */
void die(void)
{
    exit(9);
}

static int several_ends(int n)
{
    int result = -1;
    if (n & 1)
        PEAPODS_START(NULL);
    else
        PEAPODS_START(NULL);
    for (int i = 0; i < n; i++) {
        switch (i % 3) {
        case 0: counter += (unsigned)i; break;
        case 1: PEAPODS_TEM(); continue;
        default:
            if (n == 5) {
                PEAPODS_END();
                return 50 + i;
            }
        }
        PEAPODS_TEM();
        if (i == 6)
            goto done;
    }
    result = n > 2 && word[n] ? (int)counter : 0;
done:
    PEAPODS_END();
    return result;
}

static struct triple by_value(struct triple given, double scale, ...)
{
    va_list more;
    va_start(more, scale);
    PEAPODS_START(NULL);
    struct triple made = {given.a + word[0], (long)(given.b * scale), va_arg(more, long)};
    given = made;
    PEAPODS_END();
    va_end(more);
    return given;
}

static unsigned recursive(unsigned depth)
{
    PEAPODS_SECRET unsigned own[3] = {1, 2, 3};
    PEAPODS_START(NULL);
    own[0] += depth * counter;
    PEAPODS_END();
    unsigned sum = depth ? recursive(depth - 1) : 0;
    PEAPODS_START(NULL);
    sum += own[0] + own[2];
    PEAPODS_END();
    return sum;
}

static void point_at(int **pointer, int *target)
{
    *pointer = target;
}

static void addresses(void)
{
    int first[2], *kept;
    PEAPODS_START(NULL);
    int table[4] = {1, 2, 3, 4}, *hidden;
    point_at(&hidden, table);
    first[1] = 8;
    kept = first;
    PEAPODS_TEM();
    int sum = hidden[3];
    PEAPODS_END();
    PEAPODS_START(NULL);
    sum += kept[1];
    PEAPODS_END();
    printf("%d\n", sum);
}

static int pointer_across_split(unsigned index)
{
    PEAPODS_START(NULL);
    int table[4] = {5, 6, 7, 8}, *inside = &table[index];
    PEAPODS_TEM();
    int found = *inside;
    PEAPODS_END();
    return found;
}

static void control(void)
{
    errno = EDOM;
    for (int n = 0; n < 9; n++)
        printf("%d\n", several_ends(n));
    struct triple triple = by_value((struct triple){1, 2, 3}, 2.5, 7L);
    printf("%ld %ld %ld %u %d\n", triple.a, triple.b, triple.c, recursive(3), errno);
    for (int round = 0; round < 3; round++) {
        PEAPODS_SECRET long fresh = 0;
        PEAPODS_START(NULL);
        long seen = fresh += 4;
        PEAPODS_END();
        printf("%ld\n", seen);
    }
    addresses();
    printf("%d\n", pointer_across_split(2));
}

static void buffers(void)
{
    uint8_t *memory = malloc(80);
    for (size_t size = 1; size < 60; size += 7) {
        uint8_t *buffer = memory + size % 16;
        struct peapods_args args = {{{buffer, size}, {NULL, 0}, {buffer, size}}};
        memset(memory, (int)size, 80);
        unsigned sum = 0;
        for (int round = 0; round < 2; round++) {
            PEAPODS_START(&args);
            for (size_t i = 0; i < size; i++)
                sum = sum * 31 + buffer[i]++;
            PEAPODS_END();
        }
        printf("%u %d %d\n", sum, buffer[-1], buffer[size]);
        peapods_forget(buffer);
    }
}

static void library(void)
{
    static volatile size_t size = 19;
    char text[48];
    size_t n = size;
    PEAPODS_START(NULL);
    memset(text, '-', n + 28);
    text[47] = 0;
    memcpy(text, word, n);
    memmove(text + 3, text, n);
    memmove(text, text + 1, n);
    explicit_bzero(text + 25, n);
    long facts[] = {(long)strlen(text), memcmp(text, word, n) > 0, strcmp(word, text) > 0,
                    (char *)memchr(text, 'l', n) - text, !memcmp(text + 2, word, n - 3)};
    PEAPODS_END();
    printf("%s %ld %ld %ld %ld %ld\n", text, facts[0], facts[1], facts[2], facts[3], facts[4]);
}

static void *count(void *unused)
{
    for (int i = 0; i < 5; i++) {
        PEAPODS_SECRET unsigned before;
        PEAPODS_START(NULL);
        before = counter;
        PEAPODS_TEM();
        counter = before + 1;
        PEAPODS_END();
    }
    return unused;
}

static void show_counter(void)
{
    PEAPODS_START(NULL);
    unsigned value = counter;
    PEAPODS_END();
    printf("%u\n", value);
    fflush(stdout);
}

static void threads(void)
{
    pthread_t all[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&all[i], NULL, count, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(all[i], NULL);
    pid_t child = fork();
    child ? (void)wait(NULL) : (void)count(NULL);
    show_counter();
}

/* The pointer stands for one that a writer of data has aimed. */
static void aim(const char *name)
{
    static char open[8], listed[8];
    const char *as_public = open, *as_listed = listed;
    struct peapods_args args = {{{listed, sizeof listed}}};
    if (!strcmp(name, "aimed-at-listed"))
        as_public = (const char *)((uintptr_t)listed - 7);
    if (!strcmp(name, "aimed-past-listed"))
        as_listed++;
    if (!strcmp(name, "aimed-at-open"))
        as_listed = open;
    PEAPODS_START(&args);
    peapods_require_public(!strcmp(name, "aimed-at-marked") ? word + 20 : as_public, 8);
    peapods_require_listed(as_listed, 8);
    PEAPODS_END();
    puts("accepted");
}

static void misuse(const char *name)
{
    char *buffer = calloc(1, 20000);
    struct peapods_args args = {{{buffer, 40}}};
    for (int round = 0; round < 2; round++) {
        PEAPODS_START(&args);
        assert(strcmp(name, "assertion") != 0);
        PEAPODS_END();
        buffer[3] ^= !strcmp(name, "altered");
        buffer[39] ^= !strcmp(name, "altered-edge");
        args.buffers[0].size += !strcmp(name, "overlap") + 19000 * !strcmp(name, "oversized");
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } uses[] = {
        {"control", control}, {"buffers", buffers}, {"library", library}, {"threads", threads}};
    for (size_t i = 0; i < sizeof uses / sizeof *uses; i++)
        if (argc == 2 && !strcmp(argv[1], uses[i].name))
            return uses[i].run(), 0;
    strncmp(argv[1], "aimed", 5) ? misuse(argv[1]) : aim(argv[1]);
    return 0;
}
