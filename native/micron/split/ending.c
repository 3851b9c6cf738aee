#include "ending.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "calls.h"
#include "forks.h"
#include "results.h"
#include "system.h"

#define REAPING_TRIES 200 /* of a millisecond each */
#define WATCHER_STACK_SIZE (256 * 1024)
#define WATCHER_TICK 1000
#define LONGEST_DEFERENCE 1000 /* milliseconds */

static pid_t parent, children[MICRON_SIDES];
static bool is_ending, first_thread_has_left;

/* It is this thread that ends the process, so it must not wait for that. */
static _Thread_local bool is_last_thread;

static bool is_set(const bool *flag)
{
    return __atomic_load_n(flag, __ATOMIC_ACQUIRE);
}

/* Unlike fflush, fcloseall does not wait for a thread that is reading, nor for one that flushes. */
static void flush_streams(void)
{
    fflush(stdout); /* or another thread's crossing could write its content a second time */
    fcloseall();
}

static _Noreturn void wait_for_the_end(void)
{
    for (;;)
        SYSTEM(pause, 0);
}

/* The main process */

static void kill_children(void)
{
    EACH_SIDE(side, EVERY_SIDE)
    {
        if (children[side] && getpid() == parent && !kill(children[side], SIGKILL))
            waitpid(children[side], NULL, __WALL);
    }
}

void note_child(unsigned side, pid_t pid)
{
    parent = getpid();
    children[side] = pid;
    system_speaks_for(NULL, kill_children);
}

void forget_children(void)
{
    memset(children, 0, sizeof children);
    is_ending = first_thread_has_left = false;
}

static siginfo_t fate_of(unsigned side)
{
    siginfo_t fate = {0};
    if (children[side])
        waitid(P_PID, (id_t)children[side], &fate, WEXITED | WNOHANG | WNOWAIT | __WALL);
    return fate;
}

static const char *hint_for(int signal)
{
    if (signal == SIGSEGV)
        return "; if its stack was too small, link with a larger --micron-stack";
    return signal == SIGBUS ? "; if it ran out of secret memory, raise `ulimit -l`" : "";
}

/* A micron that a signal ended has said nothing, and may have taken its callers with it. */
static void stop_if_any_was_killed(void)
{
    EACH_SIDE(side, EVERY_SIDE)
    {
        siginfo_t fate = fate_of(side);
        if (fate.si_code == CLD_KILLED || fate.si_code == CLD_DUMPED)
            stop("the micron '%s' was ended by signal %d (%s)%s", name_of(side), fate.si_status,
                 sigdescr_np(fate.si_status), hint_for(fate.si_status));
    }
}

static _Noreturn void report_loss(unsigned side)
{
    for (int try = 0; try < REAPING_TRIES && children[side] && !fate_of(side).si_pid; try++)
        usleep(1000);
    stop_if_any_was_killed();
    if (fate_of(side).si_pid)
        stop("the micron '%s' has ended with status %d", name_of(side), fate_of(side).si_status);
    stop("the micron '%s' has ended, or the channel to it was cut", name_of(side));
}

static bool is_open(int fd)
{
    return SYSTEM(fcntl, fd, F_GETFD) >= 0;
}

static void *watch(void *unused)
{
    struct pollfd doors[MICRON_SIDES];
    EACH_SIDE(side, EVERY_SIDE)
    {
        doors[side] = (struct pollfd){family.ties.doors[OUTWARD][side], POLLRDHUP, 0};
    }
    /* After pthread_exit in the first thread, this one must not keep the process alive. */
    while (!is_set(&first_thread_has_left)) {
        if (SYSTEM(poll, doors, plan.side_count, WATCHER_TICK) <= 0)
            continue;
        EACH_SIDE(side, EVERY_SIDE)
        {
            if (!doors[side].revents)
                continue;
            /* A child may close every descriptor before an exec. Only a call would be an error. */
            if (!is_open(doors[side].fd) || !is_open(family.ties.lifeline))
                return unused;
            lose(side);
        }
    }
    return unused;
}

static void note_leaving(void *flag)
{
    __atomic_store_n((bool *)flag, true, __ATOMIC_RELEASE);
}

void start_watching(void)
{
    pthread_key_t key;
    if (!pthread_key_create(&key, note_leaving))
        pthread_setspecific(key, &first_thread_has_left);
    system_thread(watch, NULL, NULL, WATCHER_STACK_SIZE);
}

/* The microns flush their files before it goes on. */
static void end_microns(int status, void *unused)
{
    (void)status, (void)unused;
    if (family.side != MAIN || !has_family())
        return;
    flush_streams(); /* a stream of the program's own making may write through a micron */
    is_last_thread = true;
    __atomic_store_n(&is_ending, true, __ATOMIC_RELEASE);
    SYSTEM(sendto, family.ties.lifeline, "", 1, MSG_NOSIGNAL);
    long deadline = system_milliseconds() + family.patience;
    EACH_SIDE(side, plan.sides[MAIN].reaches)
    {
        struct pollfd door = {family.ties.doors[OUTWARD][side], POLLRDHUP, 0};
        while (SYSTEM(poll, &door, 1, family.patience / 4) <= 0)
            if (system_milliseconds() > deadline)
                stop("the micron '%s' did not end with the program", name_of(side));
        /* A tracer hears of its end first, and may be slow to pass it on. */
        while (children[side] && !fate_of(side).si_pid && system_milliseconds() <= deadline)
            usleep(100);
        siginfo_t fate = fate_of(side);
        if (children[side] && (fate.si_code != CLD_EXITED || fate.si_status)) {
            fflush(NULL);
            report_loss(side);
        }
    }
    kill_children();
}

/* A handler that is added so late runs after the libraries' destructors, which may call back. */
__attribute__((destructor(101))) static void end_microns_last(void)
{
    if (on_exit(end_microns, NULL))
        end_microns(0, NULL);
}

/* A micron */

/* 1 if the main process is ending in good order, 0 if it is gone, and otherwise negative. */
static long lifeline_state(void)
{
    char byte;
    return SYSTEM(recvfrom, family.ties.lifeline, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
}

static _Noreturn void pass_exit_on(int status)
{
    struct lane *lane = lane_served();
    flush_streams();
    if (!lane)
        _exit(status);
    struct message message;
    message_begin(&message, EXIT, sizeof(struct header));
    message.header->number = status;
    if (lane_send(lane, &message))
        serve_lane(lane); /* the caller's own handlers may have calls to make */
    wait_for_the_end();
}

static void finish_exit(int status, void *unused)
{
    (void)unused;
    __atomic_store_n(&is_ending, true, __ATOMIC_RELEASE);
    pass_exit_on(status);
}

void take_over_exit(void)
{
    if (on_exit(finish_exit, NULL))
        stop("cannot follow exit()");
}

void end_unless_in_good_order(void)
{
    bool is_forked_child = family.root == family.side;
    struct pollfd hang_up = {family.ties.lifeline, 0, 0};
    if (is_forked_child || is_set(&is_ending) || SYSTEM(poll, &hang_up, 1, 0) > 0 ||
        (lifeline_state() <= 0 && family.root == MAIN))
        _exit(is_forked_child);
}

static void *run_exit_handlers(void *unused)
{
    (void)unused;
    is_last_thread = true;
    exit(0);
}

void start_exit(void)
{
    system_thread(run_exit_handlers, NULL, NULL, plan.stack_size);
}

/* Either */

void lose(unsigned side)
{
    if (is_last_thread)
        stop("the micron '%s' was called at the program's end, when it had ended", name_of(side));
    /* If that micron has died, only the main process can say of what. It gets the first word. */
    struct pollfd lifeline = {family.ties.lifeline, POLLIN, 0};
    unsigned wanted = family.patience / 10;
    if (family.side != MAIN)
        SYSTEM(poll, &lifeline, 1, wanted < LONGEST_DEFERENCE ? wanted : LONGEST_DEFERENCE);
    if (family.side == MAIN ? is_set(&is_ending) : lifeline_state() >= 0)
        wait_for_the_end();
    report_loss(side);
}

void follow_exit(int status)
{
    if (!lane_served())
        exit(status);
    pass_exit_on(status);
}
