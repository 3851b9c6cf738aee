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
#include "preload.h"
#include "seal.h"
#include "stack.h"

#define GUARD_SIZE (1 << 20)
#define PAUSES_BEFORE_LAST_RESORT 3

extern struct peapods_piece __start_peapods_pieces[] __attribute__((weak, visibility("hidden")));
extern struct peapods_piece __stop_peapods_pieces[] __attribute__((weak, visibility("hidden")));

/* The region under way. It has cache lines of its own, or a waiting thread would abort it. */
static struct __attribute__((aligned(64))) {
    struct peapods_piece *locals; /* first, as the lab reads it */
    const struct peapods_region *region;
    void **frame;
    struct peapods_piece *buffers[PEAPODS_MAX_BUFFERS];
    size_t local_count, buffer_count;
    block nonce;
    int result;
    unsigned pauses; /* in this step */
} run;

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

/* Globals, then locals, then buffers, then NULL. */
static struct peapods_piece *piece_at(size_t index)
{
    size_t globals = (size_t)(__stop_peapods_pieces - __start_peapods_pieces);
    if (index < globals)
        return &__start_peapods_pieces[index];
    if ((index -= globals) < run.local_count)
        return &run.locals[index];
    return (index -= run.local_count) < run.buffer_count ? run.buffers[index] : NULL;
}

#define EACH_PIECE(piece) for (size_t index = 0; (piece = piece_at(index)); index++)

enum pudica_status pudica_step(struct pudica_workspace *workspace, struct pudica_job *job)
{
    struct pudica_ocb cipher;
    struct peapods_piece *piece;
    bool intact = true;
    (void)workspace, (void)job;

    pudica_ocb_init(&cipher, pudica_host_master_key());
    EACH_PIECE(piece) intact &= piece_open(&cipher, piece);
    if (!intact) {
        EACH_PIECE(piece) fill_bytes(piece->data, 0, piece->size);
        return PUDICA_TAMPERED;
    }
    run.result = run.region->step(run.frame);
    EACH_PIECE(piece) piece_seal(&cipher, piece, &run.nonce);
    return PUDICA_OK;
}

uint64_t pudica_host_transact(struct pudica_worker *worker, struct pudica_job *job)
{
    (void)worker;
    vault_open();
    uint64_t outcome = pudica_transact((struct pudica_workspace *)peapods_stack, job);
    vault_close();
    return outcome;
}

static void preload_run(void)
{
    struct peapods_piece *piece;
    preload_data(peapods_stack, PEAPODS_STACK_SIZE);
    EACH_PIECE(piece)
    {
        preload_data(piece, sizeof *piece);
        preload_data(piece->data, piece->size);
    }
}

bool pudica_host_pause(struct pudica_worker *worker, unsigned microseconds)
{
    (void)worker;
    usleep(microseconds);
    preload_program();
    preload_run();
    if (++run.pauses == PAUSES_BEFORE_LAST_RESORT)
        preload_mappings();
    return true;
}

static void commit_step(void)
{
    struct pudica_statistics aborts = {0};
    run.pauses = 0;
    enum pudica_status status = pudica_commit_step(NULL, NULL, &aborts);
    if (status == PUDICA_TAMPERED)
        die("%s: marked data was changed outside a region. Before a listed buffer's memory is "
            "used again, call peapods_forget",
            run.region->where);
    if (status != PUDICA_OK)
        die("%s: the region keeps aborting (%lu conflicts, %lu for capacity, %lu others), and "
            "never runs unprotected. It may fault, fail an assertion, overflow its stack, make a "
            "system call through a pointer, or need a split",
            run.region->where, aborts.conflict_aborts, aborts.capacity_aborts, aborts.other_aborts);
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

int peapods_run_v1(const struct peapods_region *region, void **frame, struct peapods_piece *locals,
                   size_t local_count, const struct peapods_args *args)
{
    struct interruptions before;
    enter(&before);
    if (!peapods_stack)
        die("%s: a region was entered before the program's start-up", region->where);
    run.region = region;
    run.frame = frame;
    run.locals = locals;
    run.local_count = local_count;
    run.buffer_count = buffers_find(args, run.buffers, region->where);
    /* Not a counter, which a forked child would repeat under the same master key. */
    if (getrandom(&run.nonce, sizeof run.nonce, 0) != sizeof run.nonce)
        die("%s: cannot draw a nonce: %s", region->where, strerror(errno));
    do
        commit_step();
    while (run.result == PEAPODS_SPLIT);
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

static int do_nothing(void **frame)
{
    (void)frame;
    return 0;
}

static void make_stack(void)
{
    uint8_t *guard =
        mmap(NULL, GUARD_SIZE + PEAPODS_STACK_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (guard == MAP_FAILED ||
        mprotect(guard + GUARD_SIZE, PEAPODS_STACK_SIZE, PROT_READ | PROT_WRITE))
        die("cannot map the regions' stack: %s", strerror(errno));
    peapods_stack = guard + GUARD_SIZE;
}

/* Before the program's own constructors, whose priorities start at 101. */
__attribute__((constructor(100))) static void start_up(void)
{
    /* `pudica check` knows the runtime by this section. */
    static struct peapods_region seal_globals
        __attribute__((section("peapods_runtime"))) = {do_nothing, "start-up"};
    if (!machine_has_aesni())
        die("this CPU has no AES-NI");
    if (!machine_commits())
        die("no RTM transaction commits on this machine, and a program from `pudica cc` never "
            "runs unprotected. `pudica check` runs it in the model; see also `pudica doctor`");
    /* Keeps debuggers of the same user out: one could make the program fetch its master key. */
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    vault_init_random(PEAPODS_ACCEPT_WEAK_STORAGE);
    make_stack();
    preload_program();
    preload_run();
    pthread_atfork(before_fork, after_fork, after_fork);
    peapods_run_v1(&seal_globals, NULL, NULL, 0, NULL);
}
