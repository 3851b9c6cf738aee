/* The service's back end that calls the key process. This process has only wrapped keys. */
#include "front.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../service/service.h"
#include "secret_memory.h"
#include "system.h"

#define START_MILLISECONDS 30000
#define REAPING_TRIES 200
#define WATCHER_STACK_SIZE (128 * 1024)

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
    expect(false, reason);
}

void front_call(unsigned lane, const struct call *call, struct answer *answer)
{
    expect_open(channel_send(lane, call, sizeof *call) &&
                channel_receive(lane, answer, sizeof *answer));
}

static void check_key(unsigned lane, const struct pudica_named_key *named)
{
    struct call call = {.key = named->key, .mode = PUDICA_MODE_CHECK_KEY};
    struct answer answer = {0};
    front_call(lane, &call, &answer);
    if (answer.status != PUDICA_OK)
        die("cannot unwrap key '%.32s': it was altered, or the master key is wrong", named->id);
}

/* An idle service must not go on looking healthy without its key process. */
static void *watch_for_the_end(void *unused)
{
    struct pollfd lanes[MAX_LANES];
    for (unsigned lane = 0; lane < channel_link.lanes; lane++)
        lanes[lane] = (struct pollfd){channel_link.fds[lane], POLLRDHUP, 0};
    while (poll(lanes, channel_link.lanes, -1) == -1 && errno == EINTR)
        continue;
    expect_open(false);
    return unused;
}

void backend_init(void)
{
    secret_memory_init(options.accept_weak_storage);
    channel_init(options.secret_fd, FRONT);
    if (channel_link.lanes < options.threads)
        die("the channel has fewer lanes than there are threads");
    for (unsigned lane = 0; lane < channel_link.lanes; lane++) {
        system_limit_waits(channel_link.fds[lane], START_MILLISECONDS);
        expect_open(channel_open(lane));
        /* One call on each lane authenticates the key process before any client is let in. */
        for (size_t i = 0; i < (lane == 0 ? keyring.count : 1); i++)
            check_key(lane, &keyring.keys[i]);
        system_limit_waits(channel_link.fds[lane], channel_link.patience);
    }
    system_started();
    system_thread(watch_for_the_end, NULL, NULL, WATCHER_STACK_SIZE);
}

enum pudica_status backend_private(struct pudica_worker *worker, struct pudica_job *job)
{
    struct call call;
    struct answer answer = {0};
    memset(&call, 0, sizeof call);
    call.key = *job->key;
    call.mode = job->order.mode;
    memcpy(call.input, job->order.input, sizeof call.input);
    front_call(worker->index, &call, &answer);

    enum pudica_status status = answer.status;
    memcpy(job->output, answer.output, sizeof job->output);
    job->result_size = answer.result_size;
    explicit_bzero(&answer, sizeof answer);
    uint64_t *operations = &worker->statistics.operations;
    __atomic_store_n(operations, *operations + (status == PUDICA_OK), __ATOMIC_RELAXED);
    return status;
}
