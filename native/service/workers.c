/* The workers' memory, and what the request code needs from its host. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "libcrypto.h"
#include "service.h"
#include "workers.h"

static struct pudica_worker workers[MAX_THREADS];
static const EVP_MD *digests[PUDICA_SHA512 + 1];

/* The lab finds this symbol to aim at the workspaces, and to know whether it hit an operation. */
struct {
    const void *workspace;
    uint64_t size;
    uint64_t busy;
} __attribute__((aligned(64))) pudica_worker_map[MAX_THREADS];

struct pudica_worker *worker_at(unsigned index)
{
    return &workers[index];
}

__attribute__((weak)) unsigned backend_workers_per_thread(void)
{
    return 1;
}

unsigned worker_count(void)
{
    unsigned wanted = options.threads * backend_workers_per_thread();
    return wanted < MAX_THREADS ? wanted : MAX_THREADS;
}

void workers_init(void)
{
    static const char *const names[] = {NULL, "SHA1", "SHA224", "SHA256", "SHA384", "SHA512"};
    for (int hash = PUDICA_SHA1; hash <= PUDICA_SHA512; hash++)
        digests[hash] = EVP_MD_fetch(NULL, names[hash], NULL);

    for (unsigned i = 0; i < worker_count(); i++) {
        workers[i].index = i;
        pudica_worker_map[i].workspace = &workers[i].workspace;
        pudica_worker_map[i].size = sizeof workers[i].workspace;
        if (mprotect(workers[i].guard, PAGE, PROT_NONE))
            die("cannot make a guard page: %s", strerror(errno));
    }
}

enum pudica_status pudica_host_private(struct pudica_worker *worker, struct pudica_job *job)
{
    /* The lab reads one entry for each thread, so further workers are counted in those. */
    unsigned entry = worker->index;
    if (entry >= options.threads)
        entry -= options.threads;
    __atomic_fetch_add(&pudica_worker_map[entry].busy, 1, __ATOMIC_RELAXED);
    enum pudica_status status = backend_private(worker, job);
    __atomic_fetch_sub(&pudica_worker_map[entry].busy, 1, __ATOMIC_RELAXED);
    return status;
}

void pudica_host_statistics(struct pudica_statistics *total)
{
    for (unsigned i = 0; i < worker_count(); i++)
        pudica_statistics_add(total, &workers[i].statistics);
}

bool pudica_host_random(uint8_t *out, size_t size)
{
    /* Workers block signals, so the read is never short. */
    return getrandom(out, size, 0) == (ssize_t)size;
}

bool pudica_host_digest(enum pudica_hash hash, uint8_t *out, const uint8_t *data, size_t size)
{
    return digests[hash] && EVP_Digest(data, size, out, NULL, digests[hash], NULL);
}
