#include "open_loop.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define SECOND UINT64_C(1000000000)
#define WINDOW 512 /* requests on a link. More wait here, while their latency runs. */

static struct {
    uint64_t requests[WINDOW], sent, answered;
} windows[MOST_LINKS];
static struct link links[MOST_LINKS];
static uint64_t rate, started, now, *latencies, completed, last_completed;

uint64_t nanoseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

uint64_t mixed(uint64_t seed, uint64_t number)
{
    uint64_t bits = (seed * 0x9e3779b97f4a7c15 + number + 1) * 0xd1342543de82ef95;
    bits = (bits ^ bits >> 32) * 0xd1342543de82ef95;
    return bits ^ bits >> 29;
}

const char *filler(uint64_t choice)
{
    static char letters[2 * LONGEST_FILLER];
    if (!letters[0])
        for (size_t i = 0; i < sizeof letters; i++)
            letters[i] = (char)('a' + mixed(0, i) % 26);
    return letters + choice % LONGEST_FILLER;
}

static uint64_t due(uint64_t request)
{
    return started + (rate ? request * SECOND / rate : 0);
}

void complete(uint64_t request)
{
    if (now < due(request))
        quit(WRONG_ANSWER, "request %" PRIu64 " was answered before it was sent", request);
    latencies[completed++] = now - due(request);
    last_completed = now;
}

/* Queues what is due, and returns whether it had to stop at a full window. */
static bool put_due(const struct load *load, uint64_t *next, uint64_t count)
{
    for (; *next < count && due(*next) <= now; ++*next) {
        unsigned sender = load->sender_of(*next);
        if (windows[sender].sent - windows[sender].answered == WINDOW)
            return true;
        windows[sender].requests[windows[sender].sent++ % WINDOW] = *next;
        load->put(*next, &links[sender]);
    }
    return false;
}

/* Returns how many requests were answered. */
static uint64_t take_replies(const struct load *load, unsigned link)
{
    uint64_t answered = 0;
    receive_some(&links[link]);
    now = nanoseconds();
    for (const struct reply *reply; (reply = take_reply(&links[link]));) {
        if (link >= load->senders) {
            load->on_push(link - load->senders, reply);
            continue;
        }
        if (windows[link].answered == windows[link].sent)
            quit(WRONG_ANSWER, "there is a reply to no request");
        load->on_reply(windows[link].requests[windows[link].answered++ % WINDOW], reply);
        answered++;
    }
    return answered;
}

/* The answer to a PING comes after all that was pushed before it, so nothing rests on a timeout. */
static void drain_listeners(const struct load *load)
{
    for (unsigned listener = 0; listener < load->listeners; listener++) {
        struct link *link = &links[load->senders + listener];
        put_command(link, 1);
        put_text(link, "PING");
        for (;;) {
            const struct reply *reply = await_reply(link);
            now = nanoseconds();
            if (reply->count && is_text(reply->items[0], "pong"))
                break;
            load->on_push(listener, reply);
        }
    }
}

static int by_value(const void *one, const void *other)
{
    uint64_t a = *(const uint64_t *)one, b = *(const uint64_t *)other;
    return (a > b) - (a < b);
}

static void print_figures(uint64_t count, uint64_t ended)
{
    /* The last request's share of the time counts too, or we would beat the rate. */
    uint64_t elapsed = (ended > due(count) ? ended : due(count)) - started;
    printf("{\"operations\": %" PRIu64 ", \"seconds\": %.9f", count, (double)elapsed / SECOND);
    if (rate && completed) {
        qsort(latencies, completed, sizeof *latencies, by_value);
        printf(", \"p50_us\": %.3f, \"p95_us\": %.3f", (double)latencies[completed / 2] / 1000,
               (double)latencies[completed * 95 / 100] / 1000);
    }
    puts("}");
}

void run_open_loop(const struct schedule *schedule, const struct load *load)
{
    unsigned total = load->senders + load->listeners;
    for (unsigned link = 0; link < total; link++) {
        open_link(&links[link], schedule->address);
        if (link >= load->senders)
            load->greet(link - load->senders, &links[link]);
    }
    latencies = zeroed(schedule->count, sizeof *latencies);
    rate = schedule->rate;
    uint64_t next = 0, answered = 0, heard = started = nanoseconds();
    while (answered < schedule->count) {
        now = nanoseconds();
        if (next == answered)
            heard = now;
        if (now - heard > PATIENCE_SECONDS * SECOND)
            quit(TROUBLE, "the server gave no answer for %d s", PATIENCE_SECONDS);
        bool is_held_up = put_due(load, &next, schedule->count) || next == schedule->count;
        uint64_t wait = schedule->spins ? 0 : is_held_up ? SECOND : due(next) - now;

        struct pollfd events[MOST_LINKS];
        for (unsigned link = 0; link < total; link++)
            events[link] = (struct pollfd){links[link].fd,
                                           send_some(&links[link]) ? POLLIN : POLLIN | POLLOUT, 0};
        ppoll(events, total, &(struct timespec){(time_t)(wait / SECOND), (long)(wait % SECOND)},
              NULL);
        uint64_t before = answered;
        for (unsigned link = 0; link < total; link++)
            if (events[link].revents & ~POLLOUT)
                answered += take_replies(load, link);
        if (answered > before)
            heard = now;
    }
    uint64_t ended = now;
    drain_listeners(load);
    if (load->audit)
        load->audit();
    print_figures(schedule->count, last_completed > ended ? last_completed : ended);
}

void run_idle(const struct schedule *schedule)
{
    rate = schedule->rate;
    for (started = nanoseconds(); nanoseconds() < due(schedule->count);)
        poll(NULL, 0, schedule->spins ? 0 : 10);
    print_figures(schedule->count, 0);
}
