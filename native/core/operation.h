/* Drives a job through its transactions, with bounded retries and no unprotected fallback. */
#ifndef PUDICA_OPERATION_H
#define PUDICA_OPERATION_H

#include "touch.h"
#include "transaction.h"

#define PUDICA_TRIES_PER_ROUND 5 /* the figure of the Mimosa paper */
#define PUDICA_ROUNDS 40

/* The reply to a statistics request has this layout. */
struct pudica_statistics {
    uint64_t operations, commits;
    uint64_t conflict_aborts, capacity_aborts, other_aborts;
    uint64_t given_up;
};

/* `part` may be counting meanwhile. */
static inline void pudica_statistics_add(struct pudica_statistics *total,
                                         const struct pudica_statistics *part)
{
    for (size_t i = 0; i < sizeof *total / sizeof(uint64_t); i++)
        ((uint64_t *)total)[i] += __atomic_load_n((const uint64_t *)part + i, __ATOMIC_RELAXED);
}

/* Whatever the host needs for one operation at a time. */
struct pudica_worker;

/* Retries pudica_host_transact until it commits. Returns the step's status, or PUDICA_ABORTED. */
enum pudica_status pudica_commit_step(struct pudica_worker *worker, struct pudica_job *job,
                                      struct pudica_statistics *statistics);

/* The caller has filled in the job's key, back end and order. */
enum pudica_status pudica_operate(struct pudica_worker *worker, struct pudica_job *job,
                                  struct pudica_statistics *statistics);

/* Supplied by the host: pudica_transact, with the master key reachable. */
uint64_t pudica_host_transact(struct pudica_worker *worker, struct pudica_job *job);

/*
 * Supplied by the host: waits after a round of aborts, and then touches every page that the
 * transaction uses. False gives the operation up.
 */
bool pudica_host_pause(struct pudica_worker *worker, unsigned microseconds);

#endif
