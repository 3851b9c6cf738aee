/* Pudica's core as a program for the modelled processors. It has no transactions there. */
#include "../requests/requests.h"
#include "enclave.h"
#include "step.h"

struct pudica_worker {
    struct pudica_workspace workspace;
    struct pudica_job job;
    struct pudica_statistics statistics;
};

/* The vendor writes these into the image before it is encrypted. */
block master_key;
struct pudica_keyring keyring;

OPEN struct pudica_request open_request;
OPEN struct pudica_reply open_reply;

static struct pudica_worker worker;
static struct pudica_request request;
static struct pudica_reply reply;

/* Returns the size of the reply. */
static uint64_t answer(uint64_t size)
{
    bool fits = size >= sizeof request.header && size <= sizeof request;
    if (fits)
        copy_in(&request, &open_request, size);
    if (!fits || request.header.size != size - sizeof request.header)
        request.header.version = 0; /* which is refused */
    pudica_answer(&worker, &worker.job, &keyring, &request, &reply);
    size = sizeof reply.header + reply.header.size;
    fill_bytes((uint8_t *)&reply + size, 0, -size % 8);
    copy_out(&open_reply, &reply, size);
    return size;
}

uint64_t run_task(uint64_t task, uint64_t request_size)
{
    if (task == TASK_FINE)
        return answer(request_size);
    while (task == TASK_CALLS)
        call_library(library_nothing, 0);
    if (task == TASK_FAULTS)
        fault_site();
    if (task == TASK_FORK)
        call_library(library_fork, 0);
    for (;;)
        call_library(library_send, answer(call_library(library_receive, 0)));
}

enum pudica_status pudica_host_private(struct pudica_worker *own, struct pudica_job *job)
{
    job->back_end = PUDICA_ADX;
    job->order.splits = 1;
    pudica_host_random(job->order.seed, sizeof job->order.seed);
    return pudica_operate(own, job, &own->statistics);
}

uint64_t pudica_host_transact(struct pudica_worker *own, struct pudica_job *job)
{
    return pudica_transact(&own->workspace, job);
}

bool pudica_host_pause(struct pudica_worker *own, unsigned microseconds)
{
    (void)own, (void)microseconds;
    return false;
}

block pudica_host_master_key(void)
{
    return master_key;
}

bool pudica_host_is_public(struct pudica_workspace *w, const void *start, size_t size)
{
    (void)w;
    return !ranges_overlap(start, size, &master_key, sizeof master_key);
}

bool pudica_host_random(uint8_t *out, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(block)) {
        block bits = random_block();
        copy_bytes(out + at, &bits, size - at < sizeof bits ? size - at : sizeof bits);
    }
    return true;
}

void pudica_host_statistics(struct pudica_statistics *total)
{
    pudica_statistics_add(total, &worker.statistics);
}

/* It has no hashes, and so neither PSS nor OAEP. */
bool pudica_host_digest(enum pudica_hash hash, uint8_t *out, const uint8_t *data, size_t size)
{
    (void)hash, (void)out, (void)data, (void)size;
    return false;
}
