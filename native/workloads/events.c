/*
 * The publisher and the subscribers. An event begins with a score and with 36 characters that
 * identify it; a subscriber's filter is a range of scores. The server does the matching, and we
 * repeat it to know who must get what. lab/bench/cost/pubsub.py has the server's side.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "loads.h"

#define SCORE_DIGITS 3
#define HALF_ID 18 /* digits: of the run, and then of the event's number */
#define HEADER (SCORE_DIGITS + 2 * HALF_ID)
#define ENTRIES 1000
#define SUBSCRIBERS 4

/* They overlap, and a tenth of all events match none. */
static const struct {
    const char *channel;
    unsigned low, high;
} filters[SUBSCRIBERS] = {{"subscriber:0", 0, 499},
                          {"subscriber:1", 200, 699},
                          {"subscriber:2", 400, 899},
                          {"subscriber:3", 0, 899}};

static uint64_t seed, count, published, event_size;
static uint8_t *received; /* for each event, a bit for each subscriber */
static const char *script_hash;

static unsigned score_of(uint64_t event)
{
    return mixed(seed, event) % 1000;
}

static unsigned matching(uint64_t event)
{
    unsigned subscribers = 0, score = score_of(event);
    for (unsigned i = 0; i < SUBSCRIBERS; i++)
        subscribers |= (unsigned)(filters[i].low <= score && score <= filters[i].high) << i;
    return subscribers;
}

static const char *content_of(uint64_t event)
{
    static char content[LONGEST_FILLER];
    write_digits(content, SCORE_DIGITS, score_of(event));
    write_digits(content + SCORE_DIGITS, HALF_ID, seed);
    write_digits(content + SCORE_DIGITS + HALF_ID, HALF_ID, event);
    memcpy(content + HEADER, filler(seed + event), event_size - HEADER);
    return content;
}

static void store_filters(const char *address)
{
    struct link link;
    open_link(&link, address);
    put_command(&link, 2 + 2 * SUBSCRIBERS);
    put_text(&link, "HSET");
    put_text(&link, "filters");
    for (unsigned i = 0; i < SUBSCRIBERS; i++) {
        char range[32];
        snprintf(range, sizeof range, "%u %u", filters[i].low, filters[i].high);
        put_text(&link, filters[i].channel);
        put_text(&link, range);
    }
    await_reply(&link);
}

static void subscribe(unsigned subscriber, struct link *link)
{
    put_command(link, 2);
    put_text(link, "SUBSCRIBE");
    put_text(link, filters[subscriber].channel);
    await_reply(link);
}

static unsigned the_publisher(uint64_t event)
{
    (void)event;
    return 0;
}

static void put_update(uint64_t event, struct link *link)
{
    char entry[] = "entry:000";
    write_digits(entry + 6, 3, mixed(seed + 1, event) % ENTRIES);
    put_command(link, 6);
    for (const char **word = (const char *[]){"EVALSHA", script_hash, "2", entry, "filters", NULL};
         *word;)
        put_text(link, *word++);
    put_bytes(link, content_of(event), event_size);
    published++;
}

static void on_updated(uint64_t event, const struct reply *reply)
{
    if (reply->type != '+' || !is_text(reply->items[0], "OK"))
        quit(WRONG_ANSWER, "the update for event %" PRIu64 " was not confirmed", event);
}

static void on_event(unsigned subscriber, const struct reply *reply)
{
    if (reply->count != 3 || !is_text(reply->items[0], "message") ||
        !is_text(reply->items[1], filters[subscriber].channel))
        quit(WRONG_ANSWER, "subscriber %u got something other than an event", subscriber);
    struct bytes got = reply->items[2];
    uint64_t event =
        got.size == event_size ? read_digits(got.at + HEADER - HALF_ID, HALF_ID) : UINT64_MAX;
    if (event >= published || memcmp(got.at, content_of(event), event_size))
        quit(WRONG_ANSWER, "subscriber %u got an event that was altered or never published",
             subscriber);
    unsigned bit = 1u << subscriber;
    if (!(matching(event) & bit))
        quit(WRONG_ANSWER, "event %" PRIu64 " was wrongly matched to subscriber %u", event,
             subscriber);
    if (received[event] & bit)
        quit(WRONG_ANSWER, "event %" PRIu64 " was doubled for subscriber %u", event, subscriber);
    if ((received[event] |= bit) == matching(event))
        complete(event);
}

static void find_lost_events(void)
{
    for (uint64_t event = 0; event < count; event++)
        if (received[event] != matching(event))
            quit(WRONG_ANSWER, "event %" PRIu64 " was lost for subscriber %d", event,
                 __builtin_ctz(received[event] ^ matching(event)));
}

void publish_events(const struct schedule *schedule, uint64_t size, const char *script)
{
    if (size < HEADER || size > LONGEST_FILLER)
        quit(TROUBLE, "an event has %d to %d bytes", HEADER, LONGEST_FILLER);
    seed = schedule->seed, count = schedule->count, event_size = size, script_hash = script;
    received = zeroed(count, sizeof *received);
    store_filters(schedule->address);
    run_open_loop(schedule, &(struct load){1, SUBSCRIBERS, subscribe, the_publisher, put_update,
                                           on_updated, on_event, find_lost_events});
}
