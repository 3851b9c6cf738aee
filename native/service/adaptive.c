/*
 * Fits the number of splits to the aborts. How long a transaction can last depends on interrupts
 * and on whatever shares the core's cache: on a shared host that may be tens of microseconds.
 * Only counts of aborts and commits steer this, and they do not depend on a key.
 */
#include "service.h"

/* One pause, which also brings absent pages in, and so two rounds of tries. */
#define LONGEST_PAUSE_US 20

/* Between these numbers of commits for each abort, sealing and lost work cost about the same. */
#define FEW_COMMITS 2
#define MANY_COMMITS 8

static unsigned within_limits(unsigned splits)
{
    if (splits > options.most_splits)
        splits = options.most_splits;
    return splits > options.splits ? splits : options.splits;
}

static unsigned next_splits(unsigned splits, const struct pudica_statistics *attempt)
{
    uint64_t aborts = attempt->conflict_aborts + attempt->capacity_aborts + attempt->other_aborts;
    if (attempt->given_up || attempt->commits < FEW_COMMITS * aborts)
        return 2 * splits;
    return attempt->commits > MANY_COMMITS * aborts ? splits / 2 : splits;
}

/* Only the worker writes its counters, but others read them. */
static void publish(struct pudica_worker *worker, struct pudica_statistics *attempt)
{
    pudica_statistics_add(attempt, &worker->statistics);
    for (size_t i = 0; i < sizeof *attempt / sizeof(uint64_t); i++)
        __atomic_store_n((uint64_t *)&worker->statistics + i, ((uint64_t *)attempt)[i],
                         __ATOMIC_RELAXED);
}

enum pudica_status adaptive_operate(struct pudica_worker *worker, struct pudica_job *job)
{
    enum pudica_status status;
    bool again;
    do {
        struct pudica_statistics attempt = {0};
        /* The operation's key depends on the splits, so no attempt reuses another's nonces. */
        unsigned splits = job->order.splits = within_limits(worker->splits);
        worker->can_split_further = splits < options.most_splits;
        status = pudica_operate(worker, job, &attempt);
        worker->splits = next_splits(splits, &attempt);
        again = status == PUDICA_ABORTED && splits < options.most_splits;
        attempt.given_up -= again;
        publish(worker, &attempt);
    } while (again);
    return status;
}

bool adaptive_begins_again(const struct pudica_worker *worker, unsigned microseconds)
{
    return worker->can_split_further && microseconds > LONGEST_PAUSE_US;
}
