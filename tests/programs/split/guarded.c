/* What only a split program does: where its memory is, what it refuses, and how it ends. */
#include <errno.h>
#include <fcntl.h>
#include <micron.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "modes.h"

#define VAULT MICRON("vault")

static char initialised[32] = "only the vault's", zeroed[32];
static _Thread_local char per_thread[32];
static volatile char of_main[32 << 20] = "";

static void *own_stack(void *unused)
{
    (void)unused;
    return __builtin_frame_address(0);
}

VAULT static void tell_addresses(void)
{
    char local[32];
    void *of_thread;
    pthread_t thread;
    initialised[0] = zeroed[0] = 'O';
    pthread_create(&thread, NULL, own_stack, NULL);
    pthread_join(thread, &of_thread);
    void *mapped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    printf("%d %d %p %p %p %p %p %p %p %p %p\n", getpid(), prctl(PR_GET_DUMPABLE),
           (void *)initialised, (void *)zeroed, (void *)per_thread, (void *)local, of_thread,
           malloc(32), malloc(1 << 20), mapped, (void *)stdout);
}

static void idle(void)
{
    of_main[0] = 1;
    tell_addresses();
    fflush(stdout);
    getchar();
}

VAULT static void misbehave(int how);

static int recurse(int depth)
{
    volatile char frame[1000] = {0};
    return depth ? recurse(depth - 1) + frame[0] : 0;
}

static void misbehave(int how)
{
    if (how == 0)
        *(volatile int *)8 = 0;
    if (how == 1)
        abort();
    if (how == 2)
        _exit(0);
    if (how == 3)
        pthread_exit(NULL);
    if (how == 4)
        recurse(300);
    if (how == 5 && system("true"))
        return;
    if (how == 6 && !fork())
        return;
    if (how == 6)
        sleep(1);
    if (how == 7)
        prctl(PR_SET_DUMPABLE, 1);
}

MICRON("relay") static void relay(int how)
{
    misbehave(how);
}

/* The compiler does not see this call, so the filter has no room for it. */
MICRON("quiet") static void smuggle(long number)
{
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(AF_UNIX), "S"(SOCK_STREAM), "d"(0)
                     : "rcx", "r11");
}

VAULT static void nap(unsigned microseconds)
{
    usleep(microseconds);
}
static void tick(int number)
{
    (void)number;
}
static void call_back(int number)
{
    nap((unsigned)number);
}

static void interrupted_by(void (*handler)(int), unsigned microseconds)
{
    signal(SIGALRM, handler);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    nap(microseconds);
}

static void slow(void)
{
    nap(2500000);
}
static void slow_and_interrupted(void)
{
    interrupted_by(tick, 2500000);
}
static void reentering(void)
{
    interrupted_by(call_back, 2500000);
}

static void calling_for_ever(void)
{
    tell_addresses();
    fflush(stdout);
    for (;;)
        interrupted_by(tick, 1000);
}

VAULT static long sum(MICRON_IN(count * sizeof *numbers) const long *numbers, size_t count)
{
    return count ? *numbers : 0;
}

VAULT static int first(MICRON_IN(size) const char *bytes, int size)
{
    return size ? *bytes : 0;
}
static void wrapping(void)
{
    sum((long[]){1}, ((size_t)1 << 61) + 1);
}
static void negative(void)
{
    first("", -1);
}

VAULT static int peek(MICRON_OUT(4) char *out, MICRON_IN(4) char *in)
{
    in[0] = '!';
    return out[0];
}

MICRON("relay") static int lend(void)
{
    char unfilled[4] = "key", in[4] = "in";
    return peek(unfilled, in) * 1000 + in[0];
}

static void lending(void)
{
    printf("%d\n", lend());
}

static void forked_unseen(void)
{
    if (!_Fork())
        nap(1);
    else
        sleep(1);
}

/* Fills every vector register, and an answer and an argument, with what it is given. */
VAULT static void spread(MICRON_IN(4096) const char *secret)
{
    (void)secret;
    __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
                     "movups (%0), %%xmm\\n\n.endr\nmov (%0), %%r11\nmovq (%0), %%mm3\nemms"
                     :
                     : "r"(secret)
                     : "r11", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
                       "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
    if (__builtin_cpu_supports("avx512f"))
        __asm__ volatile("vmovups (%0), %%zmm31\nkmovw (%0), %%k7" : : "r"(secret));
}

static void passing(void)
{
    static char secret[4096];
    REQUIRE(read(0, secret, sizeof secret) == sizeof secret);
    first(secret, 64);
    spread(secret);
    explicit_bzero(secret, sizeof secret);
    idle();
}

VAULT static void fill(MICRON_OUT(4) char *one, MICRON_OUT(4) char *other)
{
    one[3] = other[1] = 1;
}

static void overlapping(void)
{
    char both[8];
    fill(both, both + 3);
}
static void adjoining(void)
{
    char both[8];
    fill(both + 4, both);
}

static void hang(void)
{
    tell_addresses();
    fflush(stdout);
    sleep(100);
}

VAULT static void hanging_at_the_end(void)
{
    atexit(hang);
}

int main(int argc, char **argv)
{
    if (argc == 3) {
        int number = atoi(argv[2]);
        !strcmp(argv[1], "direct")    ? misbehave(number)
        : !strcmp(argv[1], "relayed") ? relay(number)
                                      : smuggle(number);
        puts("went on");
        return 0;
    }
    MODE(idle);
    MODE(slow);
    MODE(slow_and_interrupted);
    MODE(reentering);
    MODE(calling_for_ever);
    MODE(wrapping);
    MODE(negative);
    MODE(lending);
    MODE(forked_unseen);
    MODE(passing);
    MODE(overlapping);
    MODE(adjoining);
    MODE(hanging_at_the_end);
    return 98;
}
