#include "doorman.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "calls.h"
#include "ending.h"
#include "results.h"
#include "sandbox.h"
#include "system.h"

#define LONGEST_TICK 500       /* milliseconds */
#define TERMINATION_GRACE 2000 /* likewise */

static sigset_t usual_mask;
static long terminated_at;

static void note_termination(int number)
{
    (void)number;
    long never = 0;
    __atomic_compare_exchange_n(&terminated_at, &never, system_milliseconds(), false,
                                __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

/* These reach a whole group of processes. What they mean is for the main process to say. */
void doorman_init(void)
{
    signal(SIGINT, SIG_IGN);
    signal(SIGQUIT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTERM, note_termination);
    pthread_sigmask(SIG_SETMASK, NULL, &usual_mask);
}

static void *serve(void *lane)
{
    pthread_sigmask(SIG_SETMASK, &usual_mask, NULL);
    if (lane_adopt(lane))
        serve_lane(lane);
    return NULL;
}

static void let_in(unsigned side, struct pollfd *door)
{
    struct lane *lane = lane_accept(side);
    if (lane)
        system_thread(serve, lane, NULL, plan.stack_size);
    else
        door->fd = -1; /* that side has ended, which its callers will find */
}

/* Whether a micron that is to end before this one, as its handlers may call it, is still there. */
static bool has_callers(const struct pollfd *doors)
{
    EACH_SIDE(side, ~plan.sides[family.side].reaches & ~SET_OF(family.root))
    {
        if (doors[side].fd >= 0)
            return true;
    }
    return false;
}

static void reap_copies(void)
{
    int status;
    while (SYSTEM(wait4, -1, &status, WNOHANG | __WCLONE) > 0)
        if (WIFSIGNALED(status))
            warn("the copy for a forked child was ended by signal %d (%s)", WTERMSIG(status),
                 sigdescr_np(WTERMSIG(status)));
}

static void do_rounds(void)
{
    lanes_reassure();
    if (plan.sides[family.side].classes & COPIES)
        reap_copies();
    long since = __atomic_load_n(&terminated_at, __ATOMIC_RELAXED);
    if (since && system_milliseconds() - since >= TERMINATION_GRACE)
        stop("SIGTERM came, and the program did not end");
}

void be_doorman(void)
{
    struct pollfd waits[MICRON_SIDES + 1];
    struct pollfd *lifeline = &waits[plan.side_count];
    EACH_SIDE(side, EVERY_SIDE)
    {
        waits[side] = (struct pollfd){family.ties.doors[INWARD][side], POLLIN, 0};
    }
    *lifeline = (struct pollfd){family.ties.lifeline, POLLIN, 0};
    long tick = family.patience / 4 < LONGEST_TICK ? family.patience / 4 : LONGEST_TICK;
    enum { SERVING, WAITING_FOR_CALLERS, EXITING } stage = SERVING;
    for (long last = system_milliseconds();;) {
        if (SYSTEM(poll, waits, plan.side_count + 1, tick) > 0) {
            EACH_SIDE(side, EVERY_SIDE)
            {
                if (waits[side].revents)
                    let_in(side, &waits[side]);
            }
            if (lifeline->revents || (waits[family.root].revents && waits[family.root].fd < 0)) {
                end_unless_in_good_order();
                lifeline->events = 0; /* which leaves its closing */
                stage = stage == SERVING ? WAITING_FOR_CALLERS : stage;
            }
        }
        if (stage == WAITING_FOR_CALLERS && !has_callers(waits)) {
            stage = EXITING;
            start_exit();
        }
        if (system_milliseconds() - last >= tick) {
            do_rounds();
            last = system_milliseconds();
        }
    }
}

static void *run(void *unused)
{
    (void)unused;
    be_doorman();
}

void start_doorman(void)
{
    system_thread(run, NULL, NULL, plan.stack_size);
}
