/* The service's back end that calls the key process. This process has only wrapped keys. */
#include "front.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../service/back_ends.h"
#include "../../service/service.h"
#include "../../service/workers.h"
#include "system.h"

#define START_MILLISECONDS 30000
#define REAPING_TRIES 200
#define WATCHER_STACK_SIZE (128 * 1024)

/* With a second call waiting on its lane, a thread of the key process does not sleep between two.
 */
#define CALLS_PER_LANE 2

/*
 * Answers come in the order of their calls, so callers must read in the order in which they sent.
 * A lane never has more than CALLS_PER_LANE callers, so no two wait on one semaphore.
 */
static struct lane {
    pthread_mutex_t sending;
    uint64_t calls;                 /* so far; under `sending` */
    sem_t may_read[CALLS_PER_LANE]; /* by the call's number */
    unsigned callers;               /* under `choosing` */
} __attribute__((aligned(64))) lanes[MAX_LANES];
static pthread_mutex_t choosing = PTHREAD_MUTEX_INITIALIZER;
static uint32_t back_end; /* as the key process told it */

/* Under `pudica serve` the key process is a child, and one that a signal killed said nothing. */
static void expect_open(bool open)
{
    if (open)
        return;
    char reason[96] = "the key process has ended, or the channel was cut";
    siginfo_t child = {0};
    for (int try = 0; try < REAPING_TRIES && !child.si_pid; try++, usleep(1000))
        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT))
            break;
    if (child.si_code == CLD_KILLED || child.si_code == CLD_DUMPED)
        snprintf(reason, sizeof reason, "the key process was ended by signal %d (%s)",
                 child.si_status, strsignal(child.si_status));
    expect(false, "%s", reason);
}

void front_call(unsigned number, const struct call *call, struct answer *answer)
{
    struct lane *lane = &lanes[number];
    pthread_mutex_lock(&lane->sending);
    uint64_t turn = lane->calls++;
    expect_open(link_send(number, call, sizeof *call));
    pthread_mutex_unlock(&lane->sending);

    while (sem_wait(&lane->may_read[turn % CALLS_PER_LANE]))
        continue;
    expect_open(link_receive(number, answer, sizeof *answer));
    sem_post(&lane->may_read[(turn + 1) % CALLS_PER_LANE]);
}

static void init_lane(struct lane *lane)
{
    pthread_mutex_init(&lane->sending, NULL);
    for (unsigned turn = 0; turn < CALLS_PER_LANE; turn++)
        sem_init(&lane->may_read[turn], 0, turn == 0);
}

/* There are too few workers to give the least busy lane more than CALLS_PER_LANE. */
static unsigned join_least_busy_lane(void)
{
    unsigned best = 0;
    pthread_mutex_lock(&choosing);
    for (unsigned lane = 1; lane < options.threads && lanes[best].callers; lane++)
        if (lanes[lane].callers < lanes[best].callers)
            best = lane;
    lanes[best].callers++;
    pthread_mutex_unlock(&choosing);
    return best;
}

static void leave_lane(unsigned lane)
{
    pthread_mutex_lock(&choosing);
    lanes[lane].callers--;
    pthread_mutex_unlock(&choosing);
}

static void check_key(unsigned lane, const struct pudica_named_key *named)
{
    struct call call = {
        .key = named->key, .mode = PUDICA_MODE_CHECK_KEY, .back_end = options.back_end};
    struct answer answer = {0};
    front_call(lane, &call, &answer);
    if (answer.status != PUDICA_OK)
        die("cannot unwrap key '%.32s': it was altered, or the master key is wrong", named->id);
    back_end = answer.back_end;
}

/* An idle service must not go on looking healthy without its key process. */
static void *watch_for_the_end(void *unused)
{
    struct pollfd ends[MAX_LANES];
    for (unsigned lane = 0; lane < channel_link.lanes; lane++)
        ends[lane] = (struct pollfd){channel_link.fds[lane], POLLRDHUP, 0};
    while (poll(ends, channel_link.lanes, -1) == -1 && errno == EINTR)
        continue;
    expect_open(false);
    return unused;
}

unsigned backend_workers_per_thread(void)
{
    return CALLS_PER_LANE;
}

void backend_init(void)
{
    link_init(options.secret_fd, CALLER, options.accept_weak_storage);
    if (channel_link.lanes < options.threads)
        die("the channel has fewer lanes than there are threads");
    for (unsigned lane = 0; lane < channel_link.lanes; lane++) {
        init_lane(&lanes[lane]);
        system_limit_waits(channel_link.fds[lane], START_MILLISECONDS);
        expect_open(link_open(lane));
        /* One call on each lane authenticates the key process before any client is let in. */
        for (size_t i = 0; i < (lane == 0 ? keyring.count : 1); i++)
            check_key(lane, &keyring.keys[i]);
        system_limit_waits(channel_link.fds[lane], channel_link.patience);
    }
    system_started();
    system_thread(watch_for_the_end, NULL, NULL, WATCHER_STACK_SIZE);
}

const char *backend_name(void)
{
    return back_end < PUDICA_BACK_ENDS ? back_end_name(back_end) : "unknown";
}

enum pudica_status backend_private(struct pudica_worker *worker, struct pudica_job *job)
{
    struct call call;
    struct answer answer = {0};
    memset(&call, 0, sizeof call);
    call.key = *job->key;
    call.mode = job->order.mode;
    call.back_end = options.back_end;
    memcpy(call.input, job->order.input, sizeof call.input);
    unsigned lane = join_least_busy_lane();
    front_call(lane, &call, &answer);
    leave_lane(lane);

    enum pudica_status status = answer.status;
    memcpy(job->output, answer.output, sizeof job->output);
    job->result_size = answer.result_size;
    explicit_bzero(&answer, sizeof answer);
    uint64_t *operations = &worker->statistics.operations;
    __atomic_store_n(operations, *operations + (status == PUDICA_OK), __ATOMIC_RELAXED);
    return status;
}
