#include "start.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "address_space.h"
#include "doorman.h"
#include "ending.h"
#include "forks.h"
#include "gate.h"
#include "interception.h"
#include "results.h"
#include "sandbox.h"
#include "secret_memory.h"
#include "system.h"

#define PATIENCE_VARIABLE "MICRON_PATIENCE"
#define PATIENCE_SECONDS 10.0
#define OF_EVERY_MICRON                                                                            \
    (DESCRIPTORS | EVENTS | TIME | RANDOMNESS | MEMORY | THREADS | SIGNALS | IDENTITY | LANES)

static bool has_started;
static uint8_t link_keys[MICRON_SIDES][MICRON_SIDES][LINK_KEY_SIZE]; /* by caller and callee */

static unsigned patience(void)
{
    const char *text = secure_getenv(PATIENCE_VARIABLE);
    char *end = "";
    double seconds = text && *text ? strtod(text, &end) : PATIENCE_SECONDS;
    if (*end || !(seconds >= 0.01 && seconds <= 1e6))
        stop(PATIENCE_VARIABLE " takes seconds, from 0.01 to 1000000");
    return (unsigned)(1000 * seconds);
}

static void drop_globals_of_others(void)
{
    for (const struct micron_span *span = plan.spans; span < plan.spans + plan.span_count; span++) {
        if (span->users & SET_OF(family.side))
            continue;
        uintptr_t start = (uintptr_t)&plan + (uintptr_t)span->offset, end = start + span->size;
        if (span->is_wiped)
            explicit_bzero((void *)start, span->size);
        /* Secret memory is scarce, and a page that is left out of it must not be of any use. */
        start = (start + PAGE_BYTES - 1) & -PAGE_BYTES;
        if (family.side != MAIN && (end &= -PAGE_BYTES) > start)
            SYSTEM(mprotect, start, end - start, PROT_NONE);
    }
}

static void become(unsigned side, struct ties all[MICRON_SIDES])
{
    family.side = side;
    join_family(MAIN, &all[side]);
    EACH_SIDE(other, EVERY_SIDE)
    {
        ties_close(&all[other]);
        memcpy(family.keys[OUTWARD][other], link_keys[side][other], LINK_KEY_SIZE);
        memcpy(family.keys[INWARD][other], link_keys[other][side], LINK_KEY_SIZE);
    }
    explicit_bzero(link_keys, sizeof link_keys);
    wipe_registers();
    drop_globals_of_others();
}

/* All of it counts against the limit on locked memory: an arena would take 64 MiB, a stack 8. */
static void be_frugal(void)
{
    struct rlimit locked;
    pthread_attr_t attributes;
    if (!getrlimit(RLIMIT_MEMLOCK, &locked))
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){locked.rlim_max, locked.rlim_max});
    mallopt(M_ARENA_MAX, 1);
    if (pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, plan.stack_size) ||
        pthread_setattr_default_np(&attributes))
        stop("cannot set the size of stacks");
}

static _Noreturn void be_micron(unsigned side)
{
    system_speaks_for(name_of(side), NULL);
    forget_children();
    SYSTEM(prctl, PR_SET_NAME, name_of(side));
    /* If it has been stopped, it could not see its lifeline close. */
    SYSTEM(prctl, PR_SET_PDEATHSIG, SIGCONT);
    sandbox_refuse_dumps();
    be_frugal();
    doorman_init();
    take_over_exit();
    make_memory_secret();
    intercept_system_calls(OF_EVERY_MICRON | plan.sides[side].classes);
    system_started();
    /* This thread's stack is in ordinary memory, so it runs nothing more, not even a handler. */
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, SIGTERM);
    pthread_sigmask(SIG_SETMASK, &others, NULL);
    start_doorman();
    for (;;)
        SYSTEM(pause, 0);
}

/* It is linked last, so the program's own constructors have run, unless one calls a micron. */
__attribute__((constructor)) void start_microns(void)
{
    if (has_started)
        return;
    has_started = true;
    if (plan.side_count < 2)
        stop("this program has marks, but no microns: link it with `pudica cc`");
    int error = errno;
    family.patience = patience();
    secret_memory_init(plan.accepts_weak_storage, "link with `pudica cc --accept-weak-storage`");
    lanes_init();
    forks_init();
    struct ties all[MICRON_SIDES];
    ties_make(all);
    EACH_SIDE(caller, EVERY_SIDE) EACH_SIDE(callee, plan.sides[caller].reaches)
    {
        system_random(link_keys[caller][callee], LINK_KEY_SIZE);
    }
    fflush(NULL);
    EACH_SIDE(side, plan.sides[MAIN].reaches)
    {
        /* Without SIGCHLD for its end, the program's own `wait` does not see this child. */
        long child = gate(SYS_clone, (long[6]){0});
        if (child < 0)
            stop("cannot start the micron '%s': %s", name_of(side), strerrordesc_np((int)-child));
        if (child == 0) {
            become(side, all);
            be_micron(side);
        }
        note_child(side, (pid_t)child);
    }
    become(MAIN, all);
    EACH_SIDE(side, plan.sides[MAIN].reaches) lane_to(side);
    system_started();
    start_watching();
    errno = error;
}
