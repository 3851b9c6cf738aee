/* Hosts the core's transaction and retry loop for compiled regions, one region at a time. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <unistd.h>

#include "../../core/step.h"
#include "../../service/machine.h"
#include "../../service/service.h"
#include "../../service/vault.h"
#include "buffers.h"
#include "call.h"
#include "preload.h"
#include "settled.h"
#include "stack.h"

#define RTM_EXPLICIT 1u

/* `pudica check` knows the runtime by this section. */
static char runtime_mark __attribute__((section("peapods_runtime"), used, retain));

struct peapods_stack peapods_stack;

static unsigned rounds_with_faults; /* in this step */
static bool may_have_faulted;       /* in this round */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    dprintf(STDERR_FILENO, "%s: ", program_invocation_short_name);
    vdprintf(STDERR_FILENO, format, arguments);
    dprintf(STDERR_FILENO, "\n");
    va_end(arguments);
    _exit(2);
}

uint64_t pudica_host_transact(struct pudica_worker *worker, struct pudica_job *job)
{
    (void)worker;
    vault_open();
    uint64_t outcome = pudica_transact((struct pudica_workspace *)peapods_stack.frames, job);
    vault_close();
    may_have_faulted |= !(outcome & (RTM_CONFLICT | RTM_CAPACITY));
    /* A refusal is no abort that another try could get past. */
    uint8_t code = (uint8_t)(outcome >> 24);
    bool refused =
        outcome & PUDICA_TRANSACTION_ABORTED && outcome & RTM_EXPLICIT &&
        (code == REFUSED_ALTERED || code == REFUSED_MISPLACED || code == REFUSED_POINTER);
    return refused ? code : outcome;
}

bool pudica_host_pause(struct pudica_worker *worker, unsigned microseconds)
{
    (void)worker;
    usleep(microseconds);
    preload_known();
    /* Guesses cost memory, which a noisy neighbour alone must not make the program spend. */
    if (may_have_faulted && ++rounds_with_faults > 1)
        preload_guessed(rounds_with_faults - 2);
    may_have_faulted = false;
    return true;
}

static void commit_step(const char *where)
{
    struct pudica_statistics aborts = {0};
    rounds_with_faults = 0;
    may_have_faulted = false;
    enum pudica_status status = pudica_commit_step(NULL, NULL, &aborts);
    if (status == REFUSED_ALTERED)
        die("%s: marked data was changed outside a region. Before a listed buffer's memory is "
            "used again, call peapods_forget",
            where);
    if (status == REFUSED_MISPLACED)
        die("%s: the region's locals or listed buffers overlap each other, or a secret", where);
    if (status == REFUSED_POINTER)
        die("%s: a pointer does not lead where peapods_require_public or peapods_require_listed "
            "demands",
            where);
    if (status != PUDICA_OK)
        die("%s: the region keeps aborting (%lu conflicts, %lu for capacity, %lu others), and "
            "never runs unprotected. It may fault, fail an assertion, overflow its stack, make a "
            "system call through a pointer, or need a split",
            where, aborts.conflict_aborts, aborts.capacity_aborts, aborts.other_aborts);
    run.seed[0]++;
}

/* Not a counter, which a forked child would repeat under the same master key. */
static void draw_seed(const char *where)
{
    if (getrandom(&run.seed, sizeof run.seed, 0) != sizeof run.seed)
        die("%s: cannot draw a nonce: %s", where, strerror(errno));
}

/* A call that was redirected gives no secret away, but its results are not the caller's. */
static uint64_t checksum_of_call(void **frame, size_t slot_count)
{
    const uint64_t odd = 0x9e3779b97f4a7c15;
    uint64_t sum = 0;
    for (size_t i = 0; i < sizeof run.call; i++)
        sum = (sum + ((const uint8_t *)&run.call)[i]) * odd;
    for (size_t i = 0; i < slot_count; i++)
        sum = (sum + (uintptr_t)frame[i]) * odd;
    return sum;
}

struct interruptions {
    sigset_t signals;
    int cancellation, error;
};

/* A signal handler or a cancellation must not find the lock held. */
static void enter(struct interruptions *before)
{
    sigset_t held;
    before->error = errno;
    sigfillset(&held);
    sigdelset(&held, SIGTRAP); /* a breakpoint, such as the model's, would reset a blocked one */
    pthread_sigmask(SIG_BLOCK, &held, &before->signals);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before->cancellation);
    pthread_mutex_lock(&lock);
}

static void leave(const struct interruptions *before)
{
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(before->cancellation, NULL);
    pthread_sigmask(SIG_SETMASK, &before->signals, NULL);
    errno = before->error;
}

int peapods_run_v2(const struct peapods_region *region, void **frame, struct peapods_seal *seals,
                   const struct peapods_args *args)
{
    struct interruptions before;
    enter(&before);
    if (!settled.has_started)
        die("%s: a region was entered before the program's start-up", region->where);
    size_t number = (size_t)(region - __start_peapods_regions);
    if (number >= settled.region_count)
        die("a region was entered that start-up has not seen");
    region = &settled.regions[number]; /* the program's own table is writable */
    run.call.region = number;
    run.call.frame = frame;
    run.call.seals = seals;
    run.call.buffer_count = buffers_find(args, run.call.buffers, region->where);
    uint64_t checksum = checksum_of_call(frame, region->slot_count);
    draw_seed(region->where);
    do
        commit_step(region->where);
    while (run.result == PEAPODS_SPLIT);
    if (checksum != checksum_of_call(frame, region->slot_count))
        die("%s: the addresses of the region's locals or buffers were changed", region->where);
    run.call = (struct call){0}; /* or a larger count would bring a forgotten buffer back */
    int end = run.result;
    leave(&before);
    return end;
}

void peapods_require_region_v1(const char *where)
{
    if (!in_region())
        die("%s: a marked variable is used outside a region", where);
}

void peapods_forget(void *data)
{
    struct interruptions before;
    enter(&before);
    buffers_forget(data);
    leave(&before);
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
}

/* Before the program's own constructors, whose priorities start at 101. */
__attribute__((constructor(100))) static void start_up(void)
{
    if (!machine_has_aesni())
        die("this CPU has no AES-NI");
    if (!machine_commits())
        die("no RTM transaction commits on this machine, and a program from `pudica cc` never "
            "runs unprotected. `pudica check` runs it in the model; see also `pudica doctor`");
    /* Keeps debuggers of the same user out: one could make the program fetch its master key. */
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    vault_init_random(PEAPODS_ACCEPT_WEAK_STORAGE);
    if (mprotect(peapods_stack.guard, sizeof peapods_stack.guard, PROT_NONE))
        die("cannot guard the regions' stack: %s", strerror(errno));
    settled_copy_tables();
    preload_known();
    pthread_atfork(before_fork, after_fork, after_fork);

    struct interruptions before;
    enter(&before);
    draw_seed("start-up");
    commit_step("start-up");
    settled_finish();
    leave(&before);
}
