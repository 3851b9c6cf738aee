/* key_rules RULE: makes the heartbeat's copy from a guarded page, and exits with what came of it.
 */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../native/service/over_read.h"

#define PAGE 4096
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define RULE(name) if (!strcmp(argv[1], name))

enum { READ = 10, DENIED, WRONG };

static char *page;
static size_t before; /* how far before the page the copy starts */
static int key;

static void on_fault(int number, siginfo_t *info, void *context)
{
    (void)number, (void)context;
    _exit(info->si_code == SEGV_PKUERR && info->si_addr == page ? DENIED : WRONG);
}

static void *read_and_exit(void *unused)
{
    static volatile size_t size = 1;
    char copy[2];
    over_read(copy, page - before, size + (before == 1));
    _exit(copy[0] ? WRONG : READ);
    return unused;
}

static void *open_key(void *unused)
{
    pkey_set(key, 0);
    return unused;
}

static void in_thread(void *(*function)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
    pthread_join(thread, NULL);
}

static void in_child(void)
{
    int status;
    if (!fork())
        read_and_exit(NULL);
    wait(&status);
    _exit(WEXITSTATUS(status));
}

int main(int argc, char **argv)
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    page = (char *)mmap(NULL, 2 * PAGE, PROT_READ, ANONYMOUS, -1, 0) + PAGE;
    int other = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    if (argc != 2 || other <= 0 || key <= 0 || pkey_mprotect(page, PAGE, PROT_READ, key))
        return WRONG;

    RULE("opened") pkey_set(key, PKEY_DISABLE_WRITE);
    RULE("closed_again") pkey_set(key, 0), pkey_set(key, PKEY_DISABLE_ACCESS);
    RULE("another_key_opened") pkey_set(other, 0);
    RULE("another_key_closed") pkey_set(key, 0), pkey_set(other, PKEY_DISABLE_ACCESS);
    RULE("opened_by_another_thread") in_thread(open_key);
    RULE("new_thread") in_thread(read_and_exit);
    RULE("new_thread_while_open") pkey_set(key, 0), in_thread(read_and_exit);
    RULE("child") in_child();
    RULE("child_while_open") pkey_set(key, 0), in_child();
    RULE("runs_into_the_page") before = 1;
    RULE("stops_short_of_the_page") before = 2;
    RULE("protected_again") mprotect(page, PAGE, PROT_READ | PROT_WRITE);
    RULE("given_key_zero") pkey_mprotect(page, PAGE, PROT_READ, 0);
    RULE("mapped_over") mmap(page, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0);
    read_and_exit(NULL);
}
