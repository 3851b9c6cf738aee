/* POSIX in and around a micron. It prints the same whether it is split or not. */
#include <arpa/inet.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <micron.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "modes.h"

#define INSIDE MICRON("inside")

INSIDE static void files(void)
{
    char text[32] = "";
    struct stat status;
    REQUIRE(!mkdir("folder", 0700));
    FILE *file = fopen("folder/a", "w+");
    fprintf(file, "one two");
    REQUIRE(!fseek(file, 4, SEEK_SET) && fgets(text, sizeof text, file) && !fsync(fileno(file)));
    char *mapped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file), 0);
    mapped[0] = 'O';
    printf("%d %s %s\n", fileno(file), text, mapped);
    REQUIRE(!fclose(file) && !rename("folder/a", "folder/b") && !stat("folder/b", &status));
    DIR *folder = opendir("folder");
    int entries = 0;
    while (readdir(folder))
        entries++;
    REQUIRE(!closedir(folder) && !unlink("folder/b") && !rmdir("folder"));
    printf("%ld %d %s\n", status.st_size, entries, fopen("folder", "r") ? "" : strerror(errno));
}

INSIDE static void sockets(void)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(!bind(listener, (void *)&address, size) && !listen(listener, 1));
    REQUIRE(!getsockname(listener, (void *)&address, &size));
    REQUIRE(!connect(client, (void *)&address, size));
    int server = accept(listener, (void *)&address, &size), events = epoll_create1(0);
    struct pollfd wait = {server, POLLIN, 0};
    struct epoll_event event = {EPOLLIN, {.u32 = 42}};
    REQUIRE(!epoll_ctl(events, EPOLL_CTL_ADD, server, &event));
    printf("%d %d\n", poll(&wait, 1, 10), epoll_wait(events, &event, 1, 10));
    REQUIRE(send(client, "hello", 6, 0) == 6);
    fd_set set;
    FD_ZERO(&set);
    FD_SET(server, &set);
    printf("%d %d %d\n", poll(&wait, 1, -1), epoll_wait(events, &event, 1, -1),
           select(server + 1, &set, NULL, NULL, NULL));
    char text[8];
    REQUIRE(recv(server, text, sizeof text, 0) == 6);
    printf("%s %u\n", text, event.data.u32);
}

static volatile sig_atomic_t signals_seen;

static void on_signal(int number)
{
    signals_seen += number == SIGUSR1 && getpid() > 0;
}

INSIDE static void time_and_signals(void)
{
    struct timespec before, after;
    clock_gettime(CLOCK_MONOTONIC, &before);
    usleep(20000);
    clock_gettime(CLOCK_MONOTONIC, &after);
    REQUIRE((after.tv_sec - before.tv_sec) * 1000000000 + after.tv_nsec - before.tv_nsec >=
            20000000);
    REQUIRE(clock() > 0 && gmtime(&(time_t){time(NULL)})->tm_year > 100);
    char random[2][300];
    REQUIRE(getrandom(random[0], 300, 0) == 300 && !getentropy(random[1], 256));
    REQUIRE(memcmp(random[0], random[1], 256));

    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
    sigset_t all, before_blocking;
    sigfillset(&all);
    action.sa_mask = all;
    REQUIRE(!sigaltstack(&(stack_t){malloc(65536), 0, 65536}, NULL));
    REQUIRE(!sigaction(SIGUSR1, &action, NULL) && !sigprocmask(SIG_BLOCK, &all, &before_blocking));
    raise(SIGUSR1);
    printf("%d", signals_seen);
    sigprocmask(SIG_SETMASK, &before_blocking, NULL);
    printf(" %d\n", signals_seen);
}

INSIDE static void memory(void)
{
    size_t sum = 0;
    for (int round = 0; round < 40; round++) {
        char *block = calloc(1, 150000);
        block[149999]++;
        block = realloc(block, 300000 + (size_t)round);
        sum += (size_t)block[149999] + (size_t)block[70000];
        free(block);
    }
    REQUIRE(!mlock(&sum, sizeof sum) && !munlock(&sum, sizeof sum) && !prctl(PR_SET_DUMPABLE, 0));
    void *library = dlopen("libm.so.6", RTLD_NOW);
    double (*root)(double) = (double (*)(double))dlsym(library, "cbrt");
    printf("%zu %.0f\n", sum, root(27));
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static long counter;
static sem_t done;

static void *count_up(void *times)
{
    for (long i = 0; i < (long)times; i++) {
        pthread_mutex_lock(&lock);
        counter++;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&lock);
    }
    sem_post(&done);
    return times;
}

static void *idle(void *unused)
{
    for (;;)
        pause();
    return unused;
}

INSIDE static void threads(void)
{
    pthread_t each[6], idler;
    void *result;
    sem_init(&done, 1, 0);
    for (int i = 0; i < 6; i++)
        REQUIRE(!pthread_create(&each[i], NULL, count_up, (void *)500));
    pthread_mutex_lock(&lock);
    while (counter < 3000)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < 6; i++)
        REQUIRE(!sem_wait(&done) && !pthread_join(each[i], &result) && result == (void *)500);
    struct timespec past = {1, 0};
    REQUIRE(!pthread_create(&idler, NULL, idle, NULL));
    REQUIRE(pthread_timedjoin_np(idler, NULL, &past) == ETIMEDOUT);
    REQUIRE(!pthread_cancel(idler) && !pthread_join(idler, &result) && result == PTHREAD_CANCELED);
    printf("%ld\n", counter);
}

static long tally;
static _Thread_local long own_tally;

MICRON("counter") static long count(long more)
{
    __atomic_add_fetch(&tally, more, __ATOMIC_RELAXED);
    return own_tally += more;
}

MICRON("counter") static long counted(void)
{
    return __atomic_load_n(&tally, __ATOMIC_RELAXED);
}

static void *call_often(void *step)
{
    for (long i = 1; i <= 200; i++)
        REQUIRE(count((long)step) == i * (long)step);
    return NULL;
}

static void calling_threads(void)
{
    pthread_t each[8];
    for (int round = 0; round < 5; round++) {
        for (long i = 0; i < 8; i++)
            pthread_create(&each[i], NULL, call_often, (void *)(i + 1));
        for (int i = 0; i < 8; i++)
            pthread_join(each[i], NULL);
    }
    printf("%ld\n", counted());
}

static int await(pid_t child)
{
    int status;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
    return WEXITSTATUS(status);
}

INSIDE static long count_from_inside(long more)
{
    count(more);
    return counted();
}

/* A child and a grandchild each go on from what had been counted. */
static void calling_children(void)
{
    count(5);
    for (int generation = 1; generation <= 2; generation++) {
        fflush(stdout);
        pid_t child = fork();
        if (child) {
            printf("the child said %d; %ld\n", await(child), counted());
            REQUIRE(wait(NULL) == -1 && errno == ECHILD);
            exit(generation - 1);
        }
        printf("generation %d has %ld\n", generation, count_from_inside(10 * generation));
    }
    exit(2);
}

static _Alignas(4096) long left, right; /* on pages of their own */
static int is_over;

static void *churn(void *unused)
{
    while (!__atomic_load_n(&is_over, __ATOMIC_RELAXED)) {
        __atomic_add_fetch(&left, 1, __ATOMIC_SEQ_CST);
        free(malloc(200000));
        __atomic_add_fetch(&right, 1, __ATOMIC_SEQ_CST);
    }
    return unused;
}

INSIDE static void forking_inside(void)
{
    pthread_t other;
    int on_stack = 1, *on_heap = calloc(1, sizeof(int));
    count(3);
    pthread_create(&other, NULL, churn, NULL);
    for (int i = 0; i < 5; i++) {
        pid_t child = fork();
        if (!child) {
            REQUIRE(left - right == 0 || left - right == 1); /* it has the memory of one moment */
            counter = on_stack = *on_heap = 9;
            count(i);
            _exit((int)counted());
        }
        printf("%d", await(child));
        printf(" %ld %d %d %ld\n", counter, on_stack, *on_heap, counted());
        fflush(stdout);
    }
    __atomic_store_n(&is_over, 1, __ATOMIC_RELAXED);
    pthread_join(other, NULL);
}

/* The child outlives its parent, and so do its microns. */
static void daemonising(void)
{
    count(4);
    pid_t parent = getpid();
    if (fork())
        return;
    while (getppid() == parent)
        usleep(1000);
    printf("%ld\n", count_from_inside(1));
}

static void *call_late(void *unused)
{
    usleep(50000);
    printf("%ld\n", count(6));
    return unused;
}

static void first_thread_leaves(void)
{
    pthread_t other;
    pthread_create(&other, NULL, call_late, NULL);
    pthread_exit(NULL);
}

static void running_programs(void)
{
    printf("%d", WEXITSTATUS(system("exit 3")));
    pid_t child = fork();
    if (!child) {
        closefrom(3);
        usleep(100000);
        execl("/bin/sh", "sh", "-c", "exit 4", NULL);
    }
    printf(" %d", await(child));
    printf(" %ld\n", count(1));
}

INSIDE static void queued_signals(void)
{
    sigset_t set;
    struct signalfd_siginfo seen;
    timer_t timer;
    REQUIRE(!sigemptyset(&set) && !sigaddset(&set, SIGUSR2) && !sigprocmask(SIG_BLOCK, &set, NULL));
    int fd = signalfd(-1, &set, 0);
    REQUIRE(signalfd(fd, &set, 0) == fd && !sigqueue(getpid(), SIGUSR2, (union sigval){7}));
    REQUIRE(read(fd, &seen, sizeof seen) == sizeof seen);
    REQUIRE(!timer_create(CLOCK_MONOTONIC, NULL, &timer));
    printf("%d %d %u\n", seen.ssi_int, timer_getoverrun(timer), if_nametoindex("lo"));
}

/* Nothing else here needs the class of files. */
MICRON("bare") static void pages(void)
{
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = 1;
    printf("%d %d\n", madvise(page, 4096, MADV_DONTNEED) || !*page, memfd_create("", 0) >= 0);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    MODE(files);
    MODE(sockets);
    MODE(time_and_signals);
    MODE(memory);
    MODE(threads);
    MODE(calling_threads);
    MODE(calling_children);
    MODE(forking_inside);
    MODE(daemonising);
    MODE(first_thread_leaves);
    MODE(running_programs);
    MODE(queued_signals);
    MODE(pages);
    return 98;
}
