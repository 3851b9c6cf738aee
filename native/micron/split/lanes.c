#include "lanes.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "ending.h"
#include "results.h"
#include "system.h"

static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;
static struct lane *all_lanes;
static pthread_key_t at_thread_exit;
static _Thread_local struct lane *own[MICRON_SIDES], *served;

static void *allocate(size_t size)
{
    void *memory;
    if (posix_memalign(&memory, ALIGNMENT, size))
        stop("no memory is left for a call of %zu bytes: see `ulimit -l`", size);
    return memset(memory, 0, size);
}

void message_begin(struct message *message, enum kind kind, size_t size)
{
    message->size = size;
    message->header =
        size > SHORT_MESSAGE ? allocate(size + ALIGNMENT) : memset(message->room, 0, size);
    *message->header = (struct header){kind, .size = (uint32_t)size};
}

void message_wipe(struct message *message)
{
    explicit_bzero(message->header, message->size);
    if ((uint8_t *)message->header != message->room)
        free(message->header);
}

/* Under `listing`, so that a fork finds every descriptor of a lane in the list. */
static struct lane *enlist(int fd, unsigned peer)
{
    struct lane *lane = allocate(sizeof *lane);
    *lane = (struct lane){
        .next = all_lanes, .fd = fd, .peer = peer, .sending = PTHREAD_MUTEX_INITIALIZER};
    return all_lanes = lane;
}

static void discard(struct lane *lane)
{
    struct lane **link = &all_lanes;
    while (*link != lane)
        link = &(*link)->next;
    *link = lane->next;
    SYSTEM(close, lane->fd);
    explicit_bzero(lane, sizeof *lane);
    free(lane);
}

static void close_own_lanes(void *unused)
{
    (void)unused;
    lanes_hold();
    EACH_SIDE(side, EVERY_SIDE)
    {
        if (own[side])
            discard(own[side]);
        own[side] = served = NULL;
    }
    lanes_release();
}

void lanes_init(void)
{
    if (pthread_key_create(&at_thread_exit, close_own_lanes))
        stop("cannot follow the program's threads");
}

static bool open_as(struct lane *lane, enum end end)
{
    const uint8_t *key = family.keys[end == CALLER ? OUTWARD : INWARD][lane->peer];
    pthread_setspecific(at_thread_exit, own[lane->peer] = lane);
    return channel_open(&lane->channel, lane->fd, key, 0, end);
}

struct lane *lane_to(unsigned side)
{
    if (own[side])
        return own[side];
    int ends[2];
    lanes_hold();
    new_pair(ends);
    struct lane *lane = enlist(ends[0], side);
    bool is_sent = send_descriptor(family.ties.doors[OUTWARD][side], ends[1]);
    SYSTEM(close, ends[1]);
    lanes_release();
    if (!is_sent || !open_as(lane, CALLER))
        lose(side);
    return lane;
}

struct lane *lane_accept(unsigned side)
{
    lanes_hold();
    int fd = receive_descriptor(family.ties.doors[INWARD][side]);
    struct lane *lane = fd < 0 ? NULL : enlist(fd, side);
    lanes_release();
    return lane;
}

bool lane_adopt(struct lane *lane)
{
    system_limit_waits(lane->fd, family.patience);
    return open_as(served = lane, CALLEE);
}

struct lane *lane_served(void)
{
    return served;
}

static size_t part_at(size_t done, size_t size)
{
    size_t most = done ? MAX_MESSAGE : SHORT_MESSAGE;
    return size - done < most ? size - done : most;
}

static bool send_parts(struct lane *lane, uint8_t *data, size_t size)
{
    bool is_open = true;
    for (size_t done = 0, part; done < size && is_open; done += part) {
        part = part_at(done, size);
        /* A part's tag takes the place of the next one's first block. */
        block *after = (block *)(data + done + part);
        volatile block displaced = *after;
        is_open = channel_send(&lane->channel, lane->fd, data + done, part);
        *after = displaced;
        displaced = (block){0};
    }
    return is_open;
}

bool lane_send(struct lane *lane, struct message *message)
{
    size_t size = message->header->size;
    /* What is not sent must not wait in the open for the end of a send, either. */
    explicit_bzero((uint8_t *)message->header + size, message->size - size + TAG_SIZE);
    pthread_mutex_lock(&lane->sending);
    lane->has_turn = false;
    lane->unanswered -= message->header->kind == ANSWER;
    bool is_open = send_parts(lane, (uint8_t *)message->header, size);
    pthread_mutex_unlock(&lane->sending);
    message_wipe(message);
    return is_open;
}

static bool receive_rest(struct lane *lane, struct message *message, size_t size)
{
    message->header = memcpy(allocate(size + ALIGNMENT), message->room, SHORT_MESSAGE);
    explicit_bzero(message->room, SHORT_MESSAGE);
    for (size_t done = SHORT_MESSAGE, part; done < size; done += part) {
        void *place = (uint8_t *)message->header + done;
        if (!(part = channel_receive(&lane->channel, lane->fd, place, part_at(done, size), true))) {
            message_wipe(message);
            return false;
        }
        expect(part == part_at(done, size), "a message has the wrong size");
    }
    return true;
}

bool lane_receive(struct lane *lane, struct message *message, bool is_due)
{
    struct header *header = message->header = (struct header *)message->room;
    size_t first;
    do
        first = channel_receive(&lane->channel, lane->fd, header, SHORT_MESSAGE, is_due);
    while (first && header->kind == STILL_WORKING && is_due);
    if (!first)
        return false;
    size_t size = message->size = header->size;
    expect(size <= MAX_CALL && size % sizeof(block) == 0 && first == part_at(0, size),
           "a message has the wrong size");
    if (size > SHORT_MESSAGE && !receive_rest(lane, message, size))
        return false;
    pthread_mutex_lock(&lane->sending);
    enum kind kind = message->header->kind;
    lane->unanswered += kind == CALL || kind == COPY_YOURSELF;
    lane->has_turn = lane->unanswered > 0 && kind != EXIT;
    lane->was_silent = false;
    pthread_mutex_unlock(&lane->sending);
    return true;
}

void lanes_reassure(void)
{
    lanes_hold();
    for (struct lane *lane = all_lanes; lane; lane = lane->next) {
        if (pthread_mutex_trylock(&lane->sending))
            continue;
        /* A caller that has been stopped reads nothing, and its socket fills up. */
        struct pollfd room = {lane->fd, POLLOUT, 0};
        if (lane->has_turn && lane->was_silent && SYSTEM(poll, &room, 1, 0) == 1) {
            struct message message;
            message_begin(&message, STILL_WORKING, sizeof(struct header));
            channel_send(&lane->channel, lane->fd, message.header, message.size);
        }
        lane->was_silent = true;
        pthread_mutex_unlock(&lane->sending);
    }
    lanes_release();
}

void lanes_hold(void)
{
    pthread_mutex_lock(&listing);
}

void lanes_release(void)
{
    pthread_mutex_unlock(&listing);
}

void lanes_forget(void)
{
    while (all_lanes)
        discard(all_lanes);
    memset(own, 0, sizeof own);
    served = NULL;
    lanes_release();
}
