#include "operation.h"

/* Only one thread writes a counter, but others read it. */
static void count(uint64_t *counter)
{
    __atomic_store_n(counter, *counter + 1, __ATOMIC_RELAXED);
}

enum pudica_status pudica_commit_step(struct pudica_worker *worker, struct pudica_job *job,
                                      struct pudica_statistics *statistics)
{
    for (unsigned round = 0; round < PUDICA_ROUNDS; round++) {
        if (round > 0 && !pudica_host_pause(worker, 10u << (round < 10 ? round : 10)))
            break;
        for (unsigned try = 0; try < PUDICA_TRIES_PER_ROUND; try++) {
            uint64_t outcome = pudica_host_transact(worker, job);
            if (!(outcome & PUDICA_TRANSACTION_ABORTED)) {
                count(&statistics->commits);
                return (enum pudica_status)outcome;
            }
            count(outcome & RTM_CONFLICT   ? &statistics->conflict_aborts
                  : outcome & RTM_CAPACITY ? &statistics->capacity_aborts
                                           : &statistics->other_aborts);
        }
    }
    count(&statistics->given_up);
    return PUDICA_ABORTED;
}

enum pudica_status pudica_operate(struct pudica_worker *worker, struct pudica_job *job,
                                  struct pudica_statistics *statistics)
{
    bool only_check = job->order.mode == PUDICA_MODE_CHECK_KEY;
    uint32_t step = 0, steps = only_check ? 1 : job->order.splits;
    enum pudica_status status;
    job->result_size = PUDICA_NO_RESULT;
    do {
        job->step = step;
        status = pudica_commit_step(worker, job, statistics);
    } while (status == PUDICA_OK && ++step < steps);
    if (status != PUDICA_OK || only_check)
        return status;
    /* Someone who rewrote the step or the mode can keep the last step from being the last. */
    if (job->result_size == PUDICA_NO_RESULT)
        return PUDICA_TAMPERED;
    count(&statistics->operations);
    return PUDICA_OK;
}
