/* All that can cross. It prints the same whether it is split or not. */
#include <complex.h>
#include <errno.h>
#include <micron.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

#include "modes.h"

#define BLOCK 16
enum { WORDS = 3 };
enum colour { RED, GREEN = 70000 };
struct small {
    char letter;
    double weight;
};
typedef struct {
    long values[9];
    short count;
} large;

MICRON("a")
static double mix(signed char a, unsigned short b, bool c, float d, long double e, enum colour f,
                  int64_t g, double h, int i, int j)
{
    return a + b + c + d + (double)e + f + (double)g + h + i + j;
}

MICRON("a") static bool is_odd(int number)
{
    return number & 1;
}
MICRON("a") static __int128 square(__int128 number)
{
    return number * number;
}
MICRON("a") static double complex turn(double complex z)
{
    return z + 2 * I;
}
MICRON("a") static long double half(long double number)
{
    return number / 2;
}
MICRON("a") static struct small heavier(struct small s)
{
    return (struct small){s.letter, 2 * s.weight};
}

MICRON("a")
static large extended(large list, MICRON_IN(count * sizeof *more) const long *more, int count)
{
    while (count--)
        list.values[list.count++] = *more++;
    return list;
}

static void values(void)
{
    printf("%.2f\n", mix(-3, 65535, true, 1.5f, 2.25L, GREEN, -(1LL << 40), 0.5, 7, -9));
    printf("%d %d %.1Lf\n", is_odd(3), is_odd(4), half(5));
    printf("%ld %.0f\n", (long)(square((__int128)1 << 50) >> 90), cimag(turn(1 + I)));
    struct small s = heavier((struct small){'x', 1.25});
    large list = extended((large){{1, 2}, 2}, (long[]){30, 40}, 2);
    printf("%c %.1f %d %ld\n", s.letter, s.weight, list.count, list.values[1] + list.values[3]);
}

MICRON("a") static long length(MICRON_STRING const char *text)
{
    return text ? (long)strlen(text) : -1;
}

MICRON("a")
static void invert(MICRON_IN(size) MICRON_OUT(size) uint8_t *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        data[i] = (uint8_t)~data[i];
}

MICRON("a")
static int fill(MICRON_OUT(*size) char *out,
                MICRON_IN(sizeof *size) MICRON_OUT(sizeof(size_t)) size_t *size)
{
    if (!out)
        return -1;
    *size = (size_t)snprintf(out, *size, "abc");
    return 0;
}

MICRON("a")
static void add(MICRON_IN(BLOCK) const char left[BLOCK],
                MICRON_IN(WORDS * sizeof(uint32_t)) const uint32_t *right,
                MICRON_OUT(sizeof(struct small)) struct small *sum,
                MICRON_IN(strlen(name) > 1 ? sizeof ")" : 0) const char *extra,
                MICRON_STRING const char *name)
{
    *sum = (struct small){extra[0] + !name, left[BLOCK - 1] + right[WORDS - 1]};
}

static void buffers(void)
{
    printf("%ld %ld %ld\n", length("four"), length(""), length(NULL));
    /* Around the ends of a message's first and second part. */
    static const size_t sizes[] = {0, 1, 959, 960, 961, 17327, 17328, 17329, 300000};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        uint8_t *data = malloc(sizes[i] + 1);
        for (size_t at = 0; at <= sizes[i]; at++)
            data[at] = (uint8_t)(at % 251);
        invert(data, sizes[i]);
        for (size_t at = 0; at < sizes[i]; at++)
            REQUIRE(data[at] == (uint8_t)~(at % 251));
        REQUIRE(data[sizes[i]] == sizes[i] % 251);
        free(data);
    }
    char text[] = "0123456789";
    size_t size = sizeof text;
    printf("%d", fill(text, &size));
    printf(" %zu %s %s %d\n", size, text, text + 4, fill(NULL, NULL));
    struct small sum;
    add("fifteen letters!", (uint32_t[]){1, 2, 3}, &sum, "y", "name");
    printf("%c %.0f\n", sum.letter, sum.weight);
}

MICRON("a") static int fail_with(int error)
{
    int before = errno;
    errno = error;
    return before;
}

MICRON("b") static void speak(int number)
{
    printf("b says %d; ", number);
}

static void errors_and_output(void)
{
    errno = EDOM;
    REQUIRE(fail_with(ERANGE) == EDOM && errno == ERANGE);
    for (int i = 0; i < 3; i++) {
        printf("main says %d; ", i);
        speak(i);
    }
}

MICRON("a") static int ping(int depth);
MICRON("b") static int pong(int depth)
{
    return depth ? 1 + ping(depth - 1) : 0;
}
static int ping(int depth)
{
    return depth ? 1 + pong(depth - 1) : 0;
}

static int first(int depth);
MICRON("c") static int third(int depth);
MICRON("b") static int second(int depth)
{
    return 10 + third(depth);
}
MICRON("a") static int first(int depth)
{
    return depth ? 1 + second(depth - 1) : 0;
}
static int third(int depth)
{
    return 100 + first(depth);
}

static int (*const operations[])(int) = {ping, first};

static void among_microns(void)
{
    for (int i = 0; i < 2; i++)
        printf("%d\n", operations[i](i ? 3 : 60));
}

static const int table[] = {2, 3, 5, 7};
static char never_written[] = "shared";
static int total = 100;

static int look_up(const char *text, int index)
{
    return table[index] + (int)strlen(text);
}

MICRON("a") static int accumulate(int index)
{
    static int calls;
    return total += look_up(never_written, index) + 1000 * calls++;
}

static void globals(void)
{
    for (int i = 0; i < 4; i++)
        printf("%s %d %d\n", never_written, look_up(never_written, i), accumulate(i));
}

static void farewell(void)
{
    puts("the handler of b");
}
static void last_words(void)
{
    puts("the handler of main");
    speak(is_odd(1));
}

MICRON("b") static void give_up(int status)
{
    atexit(farewell);
    printf("giving up: ");
    exit(status);
}

MICRON("a") static void delegate(void)
{
    give_up(7);
}

static void exiting(void)
{
    atexit(last_words);
    delegate();
    puts("not reached");
}

static int early;
__attribute__((constructor)) static void construct(void)
{
    early = is_odd(7);
}
static void constructed(void)
{
    printf("%d\n", early);
}

MICRON("c") static void leave_open(void)
{
    fputs("never closed", fopen("/dev/stdout", "a"));
}

static void flushing(void)
{
    leave_open();
}

static void report_to_b(void)
{
    usleep(50000);
    speak(2);
}

MICRON("late") static void report_at_the_end(void)
{
    atexit(report_to_b);
}

static ssize_t write_through_b(void *unused, const char *text, size_t size)
{
    (void)unused, (void)text;
    speak(1);
    return (ssize_t)size;
}

static void calling_at_the_end(void)
{
    fputs("unflushed", fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_through_b}));
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    MODE(values);
    MODE(buffers);
    MODE(errors_and_output);
    MODE(among_microns);
    MODE(globals);
    MODE(exiting);
    MODE(constructed);
    MODE(flushing);
    MODE(report_at_the_end);
    MODE(calling_at_the_end);
    return 98;
}
