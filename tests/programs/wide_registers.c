/* wide_registers NAME: uses ZMM16-31 in and around a transaction, and prints what it sees. */
#include <immintrin.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define ALIGNED __attribute__((aligned(64)))
/* Without -mavx512f, the compiler itself uses none of these registers. */
#define RUN(code) __asm__ volatile(code : : "r"(given), "r"(seen) : "memory")
#define DOUBLE_IN_ZMM17 "vmovdqa64 (%0), %%zmm17; vpaddq %%zmm17, %%zmm17, %%zmm17;"

static uint64_t given[8] ALIGNED = {1, 2, 3, 4, 5, 6, 7, 8}, seen[3][8] ALIGNED;

static void wiped(void)
{
    if (_xbegin() == _XBEGIN_STARTED) {
        RUN(DOUBLE_IN_ZMM17 "vmovdqa64 %%zmm17, (%1); vpxorq %%zmm17, %%zmm17, %%zmm17");
        _xend();
    }
}

static void left(void)
{
    if (_xbegin() == _XBEGIN_STARTED) {
        RUN(DOUBLE_IN_ZMM17);
        _xend();
    }
}

/* The rest need a CPU with AVX-512. This starts with ZMM16-31 marked as not in use. */
static void left_and_read(void)
{
    static uint8_t empty[4096] ALIGNED;
    __asm__ volatile("xrstor %0" : : "m"(empty), "a"(1 << 7), "d"(0));
    left();
    RUN("vmovdqa64 %%zmm17, (%1); vmovdqa64 %%zmm16, 64(%1); vmovdqa64 %%zmm18, 128(%1)");
}

/* The transaction reads one register and wipes it. Two others must stay. */
static void carried_in(void)
{
    RUN("vmovdqa64 (%0), %%zmm31; vmovdqa64 (%0), %%zmm16; vmovdqa64 (%0), %%zmm15");
    if (_xbegin() == _XBEGIN_STARTED) {
        RUN("vpaddq %%zmm31, %%zmm31, %%zmm31; vmovdqa64 %%zmm31, (%1);"
            "vpxorq %%zmm31, %%zmm31, %%zmm31");
        _xend();
    }
    RUN("vpaddq %%zmm15, %%zmm16, %%zmm16; vmovdqa64 %%zmm16, 64(%1); vmovdqa64 %%zmm31, 128(%1)");
}

static void aborted(void)
{
    RUN("vmovdqa64 (%0), %%zmm17");
    if (_xbegin() == _XBEGIN_STARTED) {
        RUN(DOUBLE_IN_ZMM17 "vmovdqa64 %%zmm17, 64(%1)");
        _xabort(1);
    }
    RUN("vmovdqa64 %%zmm17, (%1)");
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } uses[] = {{"wiped", wiped},
                {"left", left},
                {"left_and_read", left_and_read},
                {"carried_in", carried_in},
                {"aborted", aborted}};
    memset(seen, 0, sizeof seen); /* a transaction cannot fault a page in */
    RUN("orq $0, (%0)");
    for (size_t i = 0; argc == 2 && i < sizeof uses / sizeof *uses; i++)
        if (!strcmp(argv[1], uses[i].name))
            uses[i].run();
    for (int i = 0; i < 3; i++)
        printf("%lu,%lu ", seen[i][0], seen[i][7]);
    return 0;
}
