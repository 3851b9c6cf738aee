/*
 * freeing MODE KEY_FILE [wiped|wait]: lets go of a heap block that holds a 32-byte key, and then
 * uses the heap so that no copy is left at the end. With "wiped" it wipes the block first; with
 * "wait" it then prints a line and waits for a signal. The key file "-" is stdin.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE 32
#define IS(name) !strcmp(argv[1], name)

static const char *path;
static int wipes;
/* The optimiser would remove a block that is only filled and freed. */
static void *(*volatile allocate)(size_t) = malloc;

static char *block_with_key(size_t size, size_t at)
{
    char *block = allocate(size);
    int fd = strcmp(path, "-") ? open(path, O_RDONLY) : 0;
    if (read(fd, block + at, SIZE) != SIZE)
        _exit(9);
    close(fd);
    if (wipes)
        explicit_bzero(block + at, SIZE);
    return block;
}

static void churn(int count)
{
    for (int i = 0; i < count; i++)
        free(memset(allocate(200), 'x', 200));
}

static void *leak(void *unused)
{
    free(block_with_key(200, 100));
    churn(1);
    return unused;
}

static void *work(void *unused)
{
    churn(20000);
    return unused;
}

int main(int argc, char **argv)
{
    path = argv[2], wipes = argc > 3 && !strcmp(argv[3], "wiped");
    if (IS("free") || IS("before-exec") || IS("killed"))
        leak(NULL);
    if (IS("before-exec"))
        execl("/proc/self/exe", "freeing", "churn", path, NULL);
    if (IS("killed") && fork() == 0)
        leak(NULL), raise(SIGKILL);
    if (IS("churn"))
        churn(1);
    if (IS("among-many"))
        churn(100000), leak(NULL), churn(100000);
    if (IS("large"))
        free(block_with_key(1L << 30, 1L << 29));
    if (IS("moved") || IS("grown-in-place")) {
        churn(1);
        char *block = block_with_key(5000, 100);
        if (IS("moved"))
            allocate(5000);
        explicit_bzero((char *)realloc(block, 9000) + 100, SIZE);
    }
    if (IS("shrunk") && !realloc(block_with_key(200, 100), 16))
        return 9;
    if (IS("in-child") && (churn(1), fork() == 0)) {
        for (int fd = 0; fd < 100; fd++)
            close(fd);
        leak(NULL), _exit(0);
    }
    if (IS("before-fork"))
        leak(NULL), fork();
    if (IS("in-thread")) {
        pthread_t threads[12];
        for (int i = 0; i < 12; i++)
            pthread_create(threads + i, NULL, i == 6 ? leak : work, NULL);
        for (int i = 0; i < 12; i++)
            pthread_join(threads[i], NULL);
    }
    if (IS("never-frees"))
        explicit_bzero(block_with_key(200, 100), 200);
    wait(NULL);
    if (argc > 3 && !strcmp(argv[3], "wait") && write(1, "ready\n", 6) == 6)
        pause();
    _exit(0);
}
