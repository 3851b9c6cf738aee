#include "vault.h"

#include <string.h>
#include <sys/mman.h>

#include "../../service/back_ends.h"
#include "link.h"
#include "operation.h"
#include "secret_memory.h"
#include "step.h"
#include "system.h"

struct pudica_worker {
    uint8_t fence[PAGE_BYTES]; /* the workspace's stack grows towards it */
    struct PAGE_ALIGNED {
        struct pudica_workspace workspace;
    } pages;
};

static struct pudica_worker workers[MAX_LANES];
static struct PAGE_ALIGNED {
    block key;
    /* Here, as only a thread with the guard open can write them. */
    unsigned lanes;
    bool in_use[MAX_LANES];
} master;
static enum pudica_back_end fastest;

/* The lab finds these symbols. Nothing protects the registers, and the first shows when. */
block (*pudica_master_key_loader)(void) = pudica_host_master_key;
__attribute__((used, retain)) block *const pudica_vault = &master.key;
struct {
    const void *workspace;
    uint64_t size;
    volatile uint64_t busy;
} __attribute__((aligned(64))) pudica_worker_map[MAX_LANES];

void vault_init(int fd, unsigned lanes)
{
    fastest = back_end_listed();
    for (unsigned lane = 0; lane < lanes; lane++) {
        struct pudica_worker *worker = &workers[lane];
        expect(!mprotect(worker->fence, sizeof worker->fence, PROT_NONE), "cannot fence a stack");
        secret_map(&worker->pages, sizeof worker->pages, KEY_GUARD);
        pudica_worker_map[lane].workspace = &worker->pages.workspace;
        pudica_worker_map[lane].size = sizeof worker->pages.workspace;
    }
    secret_map(&master, sizeof master, KEY_GUARD);
    guard_open(KEY_GUARD);
    master.lanes = lanes;
    system_read(fd, pudica_vault, sizeof *pudica_vault);
    guard_close(KEY_GUARD);
}

void vault_answer(unsigned lane, const struct call *call, struct answer *answer)
{
    struct pudica_statistics unused = {0};
    uint32_t back_end = call->back_end < fastest ? call->back_end : fastest;
    /* Nothing aborts here, so nothing is gained by splitting. */
    struct pudica_job job = {
        .key = &call->key, .back_end = back_end, .order = {.mode = call->mode, .splits = 1}};
    memcpy(job.order.input, call->input, sizeof job.order.input);
    /* The blinding must not be the front's to choose. */
    system_random(job.order.seed, sizeof job.order.seed);

    pudica_worker_map[lane].busy = 1;
    answer->status = pudica_operate(&workers[lane], &job, &unused);
    pudica_worker_map[lane].busy = 0;
    answer->back_end = back_end;
    answer->result_size = (uint32_t)job.result_size;
    memcpy(answer->output, job.output, sizeof answer->output);
    explicit_bzero(job.output, sizeof job.output);
}

/*
 * No transaction hides the workspace here, so it must be a guarded one that no other lane is using.
 * The pointer has been on the lane's stack, and stays in registers from its check to its use.
 */
uint64_t pudica_host_transact(struct pudica_worker *worker, struct pudica_job *job)
{
    guard_open(KEY_GUARD);
    uintptr_t address = (uintptr_t)worker;
    __asm__ volatile("" : "+r"(address) : : "memory"); /* nothing is worked out before the call */
    size_t lane = (address - (uintptr_t)workers) / sizeof *workers;
    uint64_t outcome = PUDICA_TAMPERED;
    if (lane < master.lanes && !__atomic_test_and_set(&master.in_use[lane], __ATOMIC_ACQUIRE)) {
        outcome = pudica_transact(&workers[lane].pages.workspace, job);
        __atomic_clear(&master.in_use[opaque(lane) % MAX_LANES], __ATOMIC_RELEASE);
    }
    guard_close(KEY_GUARD);
    return outcome;
}

bool pudica_host_pause(struct pudica_worker *worker, unsigned microseconds)
{
    (void)worker, (void)microseconds;
    return false;
}

block pudica_host_master_key(void)
{
    return *pudica_vault;
}

/* The guard opens the workspaces of all lanes at once. */
bool pudica_host_is_public(struct pudica_workspace *w, const void *start, size_t size)
{
    (void)w;
    return !ranges_overlap(start, size, &master, sizeof master) &&
           !ranges_overlap(start, size, workers, sizeof workers);
}
