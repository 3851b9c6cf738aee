/* rtm_rules NAME: runs one small transaction, and prints its status and a shared variable. */
#include <immintrin.h>
#include <stdio.h>
#include <string.h>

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

static void untrusted_instruction(void)
{
    __asm__ volatile("vpxor %%xmm1, %%xmm2, %%xmm3" ::: "xmm3");
}

#define RULE(name) {#name, name}
static const struct {
    const char *name;
    void (*body)(void);
} rules[] = {RULE(commit),        RULE(explicit_abort),       RULE(nested_commit),
             RULE(nested_abort),  RULE(system_call),          RULE(fault),
             RULE(one_cache_set), RULE(untrusted_instruction)};

int main(int argc, char **argv)
{
    memset((char *)lines, 0, sizeof lines);
    for (size_t i = 0; argc == 2 && i < sizeof rules / sizeof rules[0]; i++) {
        if (strcmp(argv[1], rules[i].name))
            continue;
        /* Hardware may abort anything now and then, with a status of 0 or "retry". */
        unsigned status = 0;
        for (int try = 0; try < 20 && (status == 0 || (status != ~0u && status & 2)); try++) {
            shared = 1;
            if ((status = _xbegin()) == _XBEGIN_STARTED) {
                shared = 2;
                rules[i].body();
                _xend();
            }
        }
        printf("%x %d\n", status, shared);
        return 0;
    }
    return 2;
}
