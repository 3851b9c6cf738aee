/*
 * pudica-micron MASTER_KEY_FD LINK_FD [--accept-weak-storage]
 *
 * Holds the master key, and answers the front's calls until the front closes the channel.
 */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "link.h"
#include "sandbox.h"
#include "secret_memory.h"
#include "system.h"
#include "vault.h"
#ifdef PUDICA_LAB
#include "../../service/over_read.h"
#endif

static struct PAGE_ALIGNED {
    uint8_t fence[PAGE_BYTES];
    uint8_t stack[32 * 1024];
} stacks[MAX_LANES];
static pthread_barrier_t all_threads;

static void answer_call(unsigned lane, const struct call *call, struct answer *answer)
{
#ifdef PUDICA_LAB
    if (call->mode == MODE_HEARTBEAT) {
        struct heartbeat beat;
        memcpy(&beat, call->input, sizeof beat);
        over_read(answer->output, (const void *)beat.address,
                  beat.size < sizeof answer->output ? beat.size : sizeof answer->output);
        return;
    }
#endif
    vault_answer(lane, call, answer);
}

static void *serve_lane(void *number)
{
    unsigned lane = (unsigned)(uintptr_t)number;
    struct call call = {0};
    struct answer answer = {0};
    /* The sandbox closes between these, so no byte of the channel is read outside it. */
    pthread_barrier_wait(&all_threads);
    pthread_barrier_wait(&all_threads);
    bool open = link_open(lane);
    while (open && link_receive(lane, &call, sizeof call)) {
        answer_call(lane, &call, &answer);
        open = link_send(lane, &answer, sizeof answer);
        explicit_bzero(&answer, sizeof answer);
    }
    /* Either the front has ended, or it sees this end close and reports the cut. */
    _exit(0);
}

static void start_lanes(unsigned lanes)
{
    pthread_barrier_init(&all_threads, NULL, lanes + 1);
    for (uintptr_t lane = 0; lane < lanes; lane++) {
        expect(!mprotect(stacks[lane].fence, sizeof stacks->fence, PROT_NONE),
               "cannot fence a stack");
        secret_map(stacks[lane].stack, sizeof stacks->stack, UNGUARDED);
        system_thread(serve_lane, (void *)lane, stacks[lane].stack, sizeof stacks->stack);
    }
    pthread_barrier_wait(&all_threads);
    sandbox_enter(&(struct sandbox){KEY_PROCESS_CALLS, .lanes = channel_link.fds, lanes});
    system_started();
    pthread_barrier_wait(&all_threads);
}

int main(int argc, char **argv)
{
    bool accept_weak_storage = argc == 4 && !strcmp(argv[3], "--accept-weak-storage");
    if (argc != 3 + accept_weak_storage)
        stop("start the micron with `pudica serve --micron`");
    /* These reach the whole process group. The front ends first, so that it sees no cut. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    sandbox_refuse_dumps();
    link_init(atoi(argv[2]), CALLEE, accept_weak_storage);
    vault_init(atoi(argv[1]), channel_link.lanes);
    start_lanes(channel_link.lanes);
    for (;;)
        pause();
}
