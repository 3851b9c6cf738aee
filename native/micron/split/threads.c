#include "threads.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <time.h>

#include "gate.h"
#include "results.h"
#include "system.h"

#define MAX_THREADS 30000
#define SHORTEST_NAP 20000    /* nanoseconds */
#define LONGEST_NAP 500000000 /* likewise */

static struct bookkeeping {
    uint32_t lock, paused, resumptions, nudges, count;
    pid_t ids[MAX_THREADS];
} *books;
_Static_assert(sizeof *books <= THREAD_BOOKS_SIZE, "it must fit");

static _Thread_local volatile bool was_paused;

static uint32_t load(const uint32_t *word)
{
    return __atomic_load_n(word, __ATOMIC_SEQ_CST);
}

static long wait_while(uint32_t *word, uint32_t value, const struct timespec *limit)
{
    return SYSTEM(futex, word, FUTEX_WAIT_PRIVATE, value, limit);
}

static void count_and_wake(uint32_t *word)
{
    __atomic_add_fetch(word, 1, __ATOMIC_SEQ_CST);
    SYSTEM(futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static void stand_still(int number)
{
    (void)number;
    uint32_t before = load(&books->resumptions);
    count_and_wake(&books->paused);
    while (load(&books->resumptions) == before)
        wait_while(&books->resumptions, before, NULL);
    was_paused = true;
}

void threads_init(void *memory)
{
    books = memory;
    threads_forget_others();
    struct sigaction action = {.sa_handler = stand_still, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    if (sigaction(PAUSE_SIGNAL, &action, NULL))
        stop("cannot handle a signal");
}

void threads_lock(void)
{
    uint64_t others = ~RESERVED_SIGNALS;
    SYSTEM(rt_sigprocmask, SIG_BLOCK, &others, NULL, sizeof others);
    while (__atomic_exchange_n(&books->lock, 1, __ATOMIC_ACQUIRE))
        wait_while(&books->lock, 1, NULL);
}

void threads_unlock(void)
{
    __atomic_store_n(&books->lock, 0, __ATOMIC_RELEASE);
    SYSTEM(futex, &books->lock, FUTEX_WAKE_PRIVATE, 1);
}

void threads_pause_others(void)
{
    long process = SYSTEM(getpid, 0), self = SYSTEM(gettid, 0);
    uint32_t asked = 0;
    __atomic_store_n(&books->paused, 0, __ATOMIC_SEQ_CST);
    for (uint32_t i = 0; i < books->count; i++)
        asked += books->ids[i] != self && !SYSTEM(tgkill, process, books->ids[i], PAUSE_SIGNAL);
    for (uint32_t paused; (paused = load(&books->paused)) < asked;)
        wait_while(&books->paused, paused, NULL);
}

void threads_resume_others(void)
{
    count_and_wake(&books->resumptions);
}

void threads_forget_others(void)
{
    books->count = 1;
    books->ids[0] = (pid_t)SYSTEM(gettid, 0);
}

bool thread_was_paused(void)
{
    bool result = was_paused;
    was_paused = false;
    return result;
}

/* The new thread goes on where its creator made the call, with that one's registers. */
long start_thread(const long call[6], const mcontext_t *caller)
{
    const greg_t *r = caller->gregs;
    if (!call[1])
        return -EINVAL;
    struct birth *birth = (struct birth *)call[1] - 1;
    *birth = (struct birth){gate_resume, r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R8],
                            r[REG_R9],   r[REG_R10], r[REG_RBX], r[REG_RBP], r[REG_R12],
                            r[REG_R13],  r[REG_R14], r[REG_R15], r[REG_RIP]};
    threads_lock();
    long id = books->count < MAX_THREADS ? SYSTEM(clone, call[0], birth, call[2], call[3], call[4])
                                         : -EAGAIN;
    if (id > 0)
        books->ids[books->count++] = (pid_t)id;
    threads_unlock();
    return id;
}

long end_thread(const long call[6])
{
    long self = SYSTEM(gettid, 0);
    threads_lock();
    for (uint32_t i = 0; i < books->count; i++)
        if (books->ids[i] == self)
            books->ids[i] = books->ids[--books->count];
    threads_unlock();
    count_and_wake(&books->nudges);
    return checked_call(SYS_exit, call);
}

static long nanoseconds_on(clockid_t clock)
{
    struct timespec now;
    SYSTEM(clock_gettime, clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/*
 * The kernel knows a futex that is not private by its page, and cannot have a secret one. That is
 * how pthread_join waits, and the kernel clears its word a moment after the thread's last call. So
 * such a wait looks at its word after each nudge, and then at growing intervals.
 */
static long wait_by_looking(const long call[6], int operation)
{
    const struct timespec *limit = (const struct timespec *)call[3];
    clockid_t clock = call[1] & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    __int128 deadline = limit ? (__int128)limit->tv_sec * 1000000000 + limit->tv_nsec : LONG_MAX;
    if (limit && operation == FUTEX_WAIT)
        deadline += nanoseconds_on(clock);
    for (long nap = SHORTEST_NAP;; nap = 2 * nap < LONGEST_NAP ? 2 * nap : LONGEST_NAP) {
        uint32_t nudges = load(&books->nudges);
        if (load((uint32_t *)call[0]) != (uint32_t)call[2])
            return -EAGAIN;
        __int128 left = deadline - (limit ? nanoseconds_on(clock) : 0);
        if (left <= 0)
            return -ETIMEDOUT;
        struct timespec interval = {0, left < nap ? (long)left : nap};
        if (wait_while(&books->nudges, nudges, &interval) != -ETIMEDOUT)
            return 0; /* whoever uses a futex expects wakes that mean nothing */
    }
}

long use_futex(const long call[6])
{
    long result = checked_call(SYS_futex, call);
    int operation = (int)call[1] & FUTEX_CMD_MASK;
    if (result != -EFAULT || call[1] & FUTEX_PRIVATE_FLAG)
        return result;
    if (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET)
        return wait_by_looking(call, operation);
    if (operation != FUTEX_WAKE && operation != FUTEX_WAKE_BITSET)
        return result;
    count_and_wake(&books->nudges);
    return 0;
}
