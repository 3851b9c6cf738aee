/*
 * writers MODE KEY: leaves copies of a 32-byte key in a way that MODE names.
 *
 * A comment such as "writes: heap" marks the line that --explain must name. Whatever else holds
 * the key is wiped.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE 32
#define APART __attribute__((noinline, noclone))
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

static unsigned char key[SIZE], kept[SIZE];
static char **arguments;

static void need(int holds)
{
    if (!holds)
        exit(1);
}

/* A byte at a time, so that no register is left with the key. */
static inline __attribute__((always_inline)) void put(volatile unsigned char *to)
{
    for (int i = 0; i < SIZE; i++)
        to[i] = key[i]; /* stores */
}

static void load(void)
{
    int fd = strcmp(arguments[2], "-") ? open(arguments[2], O_RDONLY) : 0;
    need(read(fd, key, SIZE) == SIZE);
}

static APART void on_stack(void)
{
    unsigned char deep[32768];
    put(deep); /* writes: stack */
    KEEP(deep);
}

static APART void places(void)
{
    unsigned char *live = malloc(100), *freed = malloc(200);
    put(live + 3);   /* writes: live */
    put(freed + 64); /* writes: freed */
    put(kept);       /* writes: static */
    free(freed);     /* frees: freed */
    /* The block's next owner is not to blame. */
    KEEP(freed = malloc(200));
    free(freed);
    on_stack();
}

static APART void rewritten(void)
{
    unsigned char *block = malloc(200);
    put(block + 64);
    free(block);
    block = malloc(200);
    put(block + 64); /* writes: rewritten */
}

static APART void grown(void)
{
    unsigned char *block = malloc(200);
    put(block + 64); /* writes: grown */
    KEEP(block = realloc(block, 199));
    for (int i = 0; i < 64; i++)
        KEEP(malloc(200));
    block = realloc(block, 4000); /* frees: grown */
    explicit_bzero(block, 4000);
}

static APART void reading(void)
{
    int fd = open(arguments[2], O_RDONLY);
    unsigned char *one = malloc(SIZE), *other = malloc(SIZE), skipped;
    put(one);
    need(pread(fd, one, SIZE, 0) == SIZE); /* writes: read */
    struct iovec pieces[] = {{&skipped, 0}, {other, SIZE}};
    need(readv(fd, pieces, 2) == SIZE); /* writes: readv */
}

static APART void string_store(void)
{
    void *to = malloc(4096), *from = key;
    size_t size = SIZE;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size)::"memory"); /* writes: rep */
}

/* These trap like writes, and are none. */
static APART void idle_stores(void)
{
    unsigned char *block = aligned_alloc(64, 128);
    put(block + 16); /* writes: idle */
    for (int at = 16; at < 16 + SIZE; at += 8)
        __asm__ volatile("orq $0, (%0)" : : "r"(block + at) : "memory");
    if (__builtin_cpu_supports("avx512bw"))
        __asm__ volatile("kmovq %1, %%k1; vmovdqu8 %%zmm0, (%0)%{%%k1%}"
                         :
                         : "r"(block), "r"(0xFFUL)
                         : "memory");
}

static void *write_in_thread(void *block)
{
    put((unsigned char *)block + 64); /* writes: thread */
    return NULL;
}

static void *free_in_thread(void *block)
{
    free(block); /* frees: thread */
    KEEP(NULL);
    return NULL;
}

static APART void threads(void)
{
    pthread_t thread;
    void *block = malloc(200);
    KEEP(malloc(200));
    need(!pthread_create(&thread, NULL, write_in_thread, block) && !pthread_join(thread, NULL));
    need(!pthread_create(&thread, NULL, free_in_thread, block) && !pthread_join(thread, NULL));
}

static volatile int is_scribbled;

static void *scribble(void *unused)
{
    for (int i = 0; i < 100 * SIZE; i++)
        *(volatile char *)(kept + i % SIZE) = 1;
    is_scribbled = 1;
    return unused;
}

/* The other thread's traps often wait while the key is in place. */
static APART void races(void)
{
    pthread_t thread;
    need(!pthread_create(&thread, NULL, scribble, NULL));
    for (int i = 0; i < 100 && !is_scribbled; i++)
        put(kept);
    need(!pthread_join(thread, NULL));
    put(kept); /* writes: after the race */
}

static APART void forks(void)
{
    unsigned char *shared = malloc(SIZE), *own = malloc(SIZE);
    put(shared); /* writes: inherited */
    if (!fork()) {
        put(own); /* writes: child */
        return;
    }
    need(wait(NULL) > 0);
    put(own); /* writes: parent */
}

static APART void executes(void)
{
    put(kept); /* writes: before exec */
    explicit_bzero(key, SIZE);
    execl(arguments[0], arguments[0], "rewritten", arguments[2], NULL);
}

static APART void releases(void)
{
    unsigned char *pages = mmap(NULL, 8192, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned char *large = malloc(1 << 20);
    put(pages + 100);           /* writes: unmapped */
    put(large + 5000);          /* writes: large */
    need(!munmap(pages, 8192)); /* frees: unmapped */
    free(large);                /* frees: large */
    KEEP(NULL);
}

static APART void sends(void)
{
    int pair[2];
    need(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    need(write(1, "key: ", 5) == 5);
    need(write(1, key, SIZE) == SIZE); /* writes: output */
    for (int i = 0; i < SIZE; i++)
        need(send(pair[0], key + i, 1, 0) == 1); /* writes: socket */
}

/* Nothing is left at the end, and one address holds two copies in turn. */
static APART void frees_twice(void)
{
    unsigned char *block = malloc(200);
    put(block + 64); /* writes: first block */
    free(block);     /* frees: first block */
    block = malloc(200);
    put(block + 64); /* writes: second block */
    free(block);     /* frees: second block */
    explicit_bzero(malloc(200), 200);
}

static APART void wanders(void)
{
    unsigned long slot;
    need(getrandom(&slot, sizeof slot, 0) == sizeof slot);
    unsigned char *room = mmap(NULL, 1UL << 36, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned char *page = room + slot % (1 << 24) * 4096;
    need(!mprotect(page, 4096, PROT_READ | PROT_WRITE));
    put(page + (slot >> 32) % 4000);
}

static APART void shares(void)
{
    put(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

/* Linked for lazy binding, its first call of a function has the loader save the registers. */
static APART void binds_lazily(void)
{
    unsigned char deep[32768];
    KEEP(deep);
    __asm__ volatile("movdqu (%0), %%xmm5; movdqu 16(%0), %%xmm6" : : "r"(key) : "xmm5", "xmm6");
    need(getppid() > 0); /* writes: spill */
    __asm__ volatile("pxor %%xmm5, %%xmm5; pxor %%xmm6, %%xmm6" ::: "xmm5", "xmm6");
}

/* Its return address is a piece of the key while it writes. */
static APART void smashes(void)
{
    void *volatile *slot = (void **)__builtin_frame_address(0) + 1, *back = *slot;
    *slot = *(void *volatile *)key;
    put(kept); /* writes: smashed */
    *slot = back;
}

static APART void serves(void)
{
    sigset_t signals;
    int number;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    put(kept); /* writes: at start */
    explicit_bzero(key, SIZE);
    FILE *file = fopen(arguments[3], "w");
    need(file && fprintf(file, "%d", getpid()) > 0 && !fclose(file));
    while (!sigwait(&signals, &number) && number == SIGUSR1) {
        load();
        put(kept); /* writes: under load */
        explicit_bzero(key, SIZE);
        unlink(arguments[3]);
    }
}

static APART void busy(void)
{
    for (int i = 0; i < 2000; i++)
        *(volatile char *)(kept + i % SIZE) = 0;
    put(kept);
}

/* The kernel saves the registers on the handler's stack. */
static void ignore(int number)
{
    (void)number;
}

static APART void signalled(void)
{
    stack_t other = {.ss_sp = malloc(65536), .ss_size = 65536};
    struct sigaction action = {.sa_handler = ignore, .sa_flags = SA_ONSTACK};
    need(!sigaltstack(&other, NULL) && !sigaction(SIGUSR1, &action, NULL));
    pid_t self = getpid();
    __asm__ volatile("movdqu (%0), %%xmm5; movdqu 16(%0), %%xmm6" : : "r"(key) : "xmm5", "xmm6");
    kill(self, SIGUSR1);
    __asm__ volatile("pxor %%xmm5, %%xmm5; pxor %%xmm6, %%xmm6" ::: "xmm5", "xmm6");
}

static void nothing(void)
{
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } modes[] = {
        {"places", places},       {"rewritten", rewritten}, {"grown", grown},
        {"reading", reading},     {"string", string_store}, {"idle", idle_stores},
        {"threads", threads},     {"forks", forks},         {"executes", executes},
        {"releases", releases},   {"sends", sends},         {"frees", frees_twice},
        {"wanders", wanders},     {"lazy", binds_lazily},   {"smashes", smashes},
        {"serves", serves},       {"busy", busy},           {"races", races},
        {"signalled", signalled}, {"nothing", nothing},     {"shares", shares},
    };
    need(argc >= 3);
    arguments = argv;
    if (!strcmp(argv[1], "early"))         /* before any key file is opened */
        need(read(0, kept, SIZE) == SIZE); /* writes: early */
    load();
    for (size_t i = 0; i < sizeof modes / sizeof modes[0]; i++)
        if (!strcmp(argv[1], modes[i].name))
            modes[i].run();
    explicit_bzero(key, SIZE);
    return 0;
}
