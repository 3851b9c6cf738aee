/*
 * faults NAME KEY_FILE: handles a 32-byte key with one classic mistake, or with none ("clean").
 * With a third argument it then prints a line and waits for a signal.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE 32
#define NOINLINE __attribute__((noinline))

static const char *path;
unsigned char global_key[SIZE];

static void *load(void *key)
{
    int fd = open(path, O_RDONLY);
    if (read(fd, key, SIZE) != SIZE)
        exit(9);
    close(fd);
    return key;
}

static void clean(void)
{
    unsigned char *key = load(malloc(SIZE));
    explicit_bzero(key, SIZE);
    free(key);
}

static void freed_unwiped(void)
{
    free(load(malloc(SIZE)));
}

static void pointer_sized_wipe(void)
{
    unsigned char *key = load(malloc(SIZE));
    size_t size = sizeof key;
    explicit_bzero(key, size);
}

NOINLINE static void use_a_copy(const unsigned char *key)
{
    volatile unsigned char copy[16384];
    for (int i = 0; i < SIZE; i++)
        copy[i] = key[i];
    (void)copy;
}

static void stack_copy(void)
{
    use_a_copy(load(global_key));
    explicit_bzero(global_key, SIZE);
}

static void into_register(void)
{
    load(global_key);
    __asm__ volatile("movdqu %0, %%xmm7" : : "m"(global_key) : "xmm7");
    for (int i = 0; i < SIZE; i++)
        ((volatile unsigned char *)global_key)[i] = 0;
}

/* The first call of a lazily bound function saves the vector registers on the stack. */
NOINLINE static void lazy_binding(void)
{
    volatile char depth[16384];
    into_register();
    depth[0] = (char)getppid();
    __asm__ volatile("pxor %%xmm7, %%xmm7" : : "m"(depth[0]) : "xmm7");
}

static void *page(void)
{
    return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void plain_page(void)
{
    load(page());
}

static void dontdump_page(void)
{
    void *key = load(page());
    madvise(key, 4096, MADV_DONTDUMP);
    mprotect(key, 4096, PROT_NONE);
}

static void secret_page(void)
{
    int fd = (int)syscall(447, 0);
    if (ftruncate(fd, 4096) == 0)
        load(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
}

static void global(void)
{
    load(global_key);
}

static void undumpable(void)
{
    prctl(PR_SET_DUMPABLE, 0);
    global();
}

static void *hold(void *barrier)
{
    unsigned char key[SIZE];
    load(key);
    pthread_barrier_wait(barrier);
    return pause(), NULL;
}

static void in_thread(void)
{
    static pthread_barrier_t barrier;
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&thread, NULL, hold, &barrier);
    pthread_barrier_wait(&barrier);
}

static void in_orphan(void)
{
    if (fork() == 0) {
        usleep(100000);
        global();
        _exit(0);
    }
}

static void before_exec(void)
{
    global();
    execl("/bin/true", "true", NULL);
}

static void wiped_after_spawning(void)
{
    global();
    if (system("true") == 0)
        explicit_bzero(global_key, SIZE);
}

static void *idle(void *unused)
{
    return pause(), unused;
}

static void clean_with_threads(void)
{
    pthread_t thread;
    for (int i = 0; i < 20; i++)
        pthread_create(&thread, NULL, idle, NULL);
    clean();
}

static void clean_but_crashes(void)
{
    clean();
    raise(SIGSEGV);
}

static void unmapped_unwiped(void)
{
    munmap(load(page()), 4096);
}

static void *use_and_return(void *unused)
{
    stack_copy();
    return unused;
}

static void in_ended_thread(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, use_and_return, NULL);
    pthread_join(thread, NULL);
}

static void fork_and_exec(int child_keeps_a_copy)
{
    int gate[2];
    char byte;
    unsigned char *key = load(page());
    if (pipe(gate) == 0 && fork() == 0 && read(gate[0], &byte, 1) == 1)
        execl("/bin/true", "true", NULL);
    if (child_keeps_a_copy)
        explicit_bzero(key, SIZE);
    if (write(gate[1], "", 1) == 1 && wait(NULL) > 0)
        explicit_bzero(key, SIZE);
}

static void in_fork_before_exec(void)
{
    fork_and_exec(1);
}

static void wiped_after_forking(void)
{
    fork_and_exec(0);
}

static void in_a_terabyte(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    load((char *)mmap(NULL, 1L << 40, PROT_READ | PROT_WRITE, flags, -1, 0) + (1L << 39));
}

static void in_memfd(void)
{
    if (write(memfd_create("key", 0), load(global_key), SIZE) == SIZE)
        explicit_bzero(global_key, SIZE);
}

static void checks_its_hardening(void)
{
    if (prctl(PR_GET_DUMPABLE) == 1 && !prctl(PR_SET_DUMPABLE, 0) && prctl(PR_GET_DUMPABLE) == 0)
        clean();
}

static void open_fails(void)
{
    close(open(path, O_RDONLY | O_DIRECTORY));
}

static void daemon_fails(void)
{
    if (fork() == 0)
        clean(), _exit(4);
}

static void never_opens(void)
{
}

#define FAULT(name) {#name, name}
static const struct {
    const char *name;
    void (*commit)(void);
} faults[] = {
    FAULT(clean),
    FAULT(freed_unwiped),
    FAULT(pointer_sized_wipe),
    FAULT(stack_copy),
    FAULT(into_register),
    FAULT(lazy_binding),
    FAULT(plain_page),
    FAULT(dontdump_page),
    FAULT(secret_page),
    FAULT(global),
    FAULT(undumpable),
    FAULT(in_thread),
    FAULT(in_orphan),
    FAULT(before_exec),
    FAULT(wiped_after_spawning),
    FAULT(clean_with_threads),
    FAULT(clean_but_crashes),
    FAULT(never_opens),
    FAULT(unmapped_unwiped),
    FAULT(in_ended_thread),
    FAULT(in_fork_before_exec),
    FAULT(wiped_after_forking),
    FAULT(in_a_terabyte),
    FAULT(in_memfd),
    FAULT(checks_its_hardening),
    FAULT(open_fails),
    FAULT(daemon_fails),
};

int main(int argc, char **argv)
{
    for (size_t i = 0; argc >= 3 && i < sizeof faults / sizeof faults[0]; i++) {
        if (strcmp(argv[1], faults[i].name))
            continue;
        path = argv[2];
        faults[i].commit();
        if (argc > 3 && write(1, "ready\n", 6) == 6)
            pause();
        _exit(0);
    }
    return 2;
}
