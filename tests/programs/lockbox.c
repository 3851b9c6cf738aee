/* A vault for the tests of steps, proofs, error paths and `scan --pid`.
 *
 *   lockbox serve KEY SOCKET [STATUS]    obeys `ask`; on SIGTERM, exits with STATUS
 *   lockbox ask SOCKET ORDER
 *   lockbox once KEY ORDER STATUS        unlocks, obeys, and exits; a negative status is a signal
 *   lockbox hold KEY PLACE               keeps the key there, and counts SIGRTMIN until stdin ends
 *
 * The kernel reads the key straight into its place, so that there is no other copy.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { KEY_SIZE = 32, BLOCK_SIZE = 256, KEY_AT = 64 };

static const char *key_file;
static unsigned char *volatile block;
static int final_status;
static atomic_int signals, settled;
unsigned char held_key[2 * KEY_AT + KEY_SIZE];

static void need(int condition)
{
    if (!condition)
        _exit(99);
}

static void read_key(unsigned char *to)
{
    int fd = open(key_file, O_RDONLY);
    need(read(fd, to, KEY_SIZE) == KEY_SIZE);
    close(fd);
}

static void obey(const char *order)
{
    if (!strcmp(order, "unlock")) {
        block = calloc(1, BLOCK_SIZE);
        read_key(block + KEY_AT);
    } else if (!strcmp(order, "lock")) {
        explicit_bzero(block, BLOCK_SIZE);
        free(block);
    } else if (!strcmp(order, "drop")) {
        free(block);
    } else if (!strcmp(order, "spill")) {
        need(write(memfd_create("spilt", 0), block, BLOCK_SIZE) == BLOCK_SIZE);
    } else {
        need(!strcmp(order, "quit"));
        exit(0);
    }
}

static int socket_at(const char *path, int serving)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (serving)
        need(!bind(fd, (struct sockaddr *)&address, sizeof address) && !listen(fd, 4));
    else
        need(!connect(fd, (struct sockaddr *)&address, sizeof address));
    return fd;
}

static void terminate(int number)
{
    (void)number;
    _exit(final_status);
}

static void serve(const char *path)
{
    for (int listener = socket_at(path, 1);;) {
        char order[16] = "";
        int client = accept(listener, NULL, NULL);
        need(read(client, order, sizeof order - 1) > 0);
        obey(order);
        close(client);
    }
}

static int ask(const char *path, const char *order)
{
    char end;
    int fd = socket_at(path, 0);
    return write(fd, order, strlen(order)) < 0 || read(fd, &end, 1) != 0;
}

static void count(int number)
{
    (void)number;
    signals++;
}

static void *hold_in_register(void *unused)
{
    unsigned char *key = held_key + KEY_AT;
    read_key(key);
    __asm__ volatile("movdqu (%0), %%xmm7; pxor %%xmm0, %%xmm0;"
                     "movdqu %%xmm0, (%0); movdqu %%xmm0, 16(%0); lock incl %1;"
                     "1: mov $34, %%eax; syscall; jmp 1b" /* pause */
                     :
                     : "b"(key), "m"(settled)
                     : "rax", "rcx", "r11", "xmm0", "xmm7", "memory");
    return unused;
}

static void *nothing(void *unused)
{
    return unused;
}

static void *start_threads(void *unused)
{
    for (pthread_t thread;; pthread_join(thread, NULL))
        need(!pthread_create(&thread, NULL, nothing, NULL));
    return unused;
}

static void *report(void *unused)
{
    char end;
    need(write(1, "ready\n", 6) == 6 && read(0, &end, 1) == 0);
    printf("%d\n", signals);
    exit(0);
    return unused;
}

static void hold(const char *place)
{
    pthread_t thread;
    signal(SIGRTMIN, count);
    if (!strcmp(place, "register")) {
        need(!pthread_create(&thread, NULL, hold_in_register, NULL));
        while (!settled)
            usleep(1000);
    } else if (strcmp(place, "nowhere")) {
        read_key(held_key + KEY_AT);
    }
    if (!strcmp(place, "busy")) {
        need(!pthread_create(&thread, NULL, start_threads, NULL));
    } else if (!strcmp(place, "leaderless")) {
        need(!pthread_create(&thread, NULL, report, NULL));
        pthread_exit(NULL);
    }
    report(NULL);
}

int main(int argc, char **argv)
{
    need(argc >= 4);
    key_file = argv[2];
    final_status = argc > 4 ? atoi(argv[4]) : 0;
    if (!strcmp(argv[1], "ask"))
        return ask(argv[2], argv[3]);
    if (!strcmp(argv[1], "hold"))
        hold(argv[3]);
    if (!strcmp(argv[1], "serve")) {
        if (argc > 4)
            signal(SIGTERM, terminate);
        serve(argv[3]);
    }
    obey("unlock");
    obey(argv[3]);
    if (final_status < 0)
        raise(-final_status);
    return final_status;
}
