/*
 * A vault that is the XMM7 register (Peapods 3). The paper rebuilds its libraries to leave XMM7
 * alone. Ours overwrite it, so each worker hands its transactions to a keeper: a thread that
 * never calls a library.
 */
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../core/step.h"
#include "../service/service.h"
#include "../service/vault.h"
#include "keeper.h"

static struct keeper keepers[MAX_THREADS];

/* The only memory that the master key passes through. The lab aims here. */
static block doorway;
block *pudica_vault = &doorway;

static void wait_for(struct keeper *keeper)
{
    while (__atomic_load_n(&keeper->turn, __ATOMIC_ACQUIRE) == KEEPERS_TURN)
        syscall(SYS_futex, &keeper->turn, FUTEX_WAIT_PRIVATE, KEEPERS_TURN, NULL);
}

void vault_init(int fd, bool accept_weak_storage)
{
    (void)accept_weak_storage;
    if (read_whole(fd, &doorway, sizeof doorway) != sizeof doorway)
        die("the master key is cut");
    /* One signal frame would put XMM7 on the stack. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    for (unsigned i = 0; i < options.threads; i++) {
        pthread_t thread;
        keepers[i].workspace = &worker_at(i)->workspace;
        int error = pthread_create(&thread, NULL, keeper_run, &keepers[i]);
        if (error)
            die("cannot start a thread: %s", strerror(error));
        wait_for(&keepers[i]);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    explicit_bzero(&doorway, sizeof doorway);
}

/* A register needs no opening. */
void vault_open(void)
{
}

void vault_close(void)
{
}

bool pudica_host_is_public(struct pudica_workspace *w, const void *start, size_t size)
{
    (void)w, (void)start, (void)size;
    return true;
}

uint64_t pudica_transact(struct pudica_workspace *workspace, struct pudica_job *job)
{
    struct keeper *keeper = keepers;
    while (keeper->workspace != workspace)
        keeper++;
    keeper->job = job;
    __atomic_store_n(&keeper->turn, KEEPERS_TURN, __ATOMIC_RELEASE);
    syscall(SYS_futex, &keeper->turn, FUTEX_WAKE_PRIVATE, 1);
    wait_for(keeper);
    return keeper->outcome;
}
