#include "forks.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "calls.h"
#include "doorman.h"
#include "ending.h"
#include "results.h"
#include "system.h"

struct request {
    struct header header;
    uint8_t nonce[LINK_KEY_SIZE];
};

/* Zero in any child, even one that ran no handlers and so still has its parent's lanes. */
static bool *is_member;
static unsigned forks;
static _Thread_local bool copying;

/* Of the fork that the program is making. */
static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;
static struct ties coming[MICRON_SIDES];
static uint8_t coming_nonce[LINK_KEY_SIZE];

static void close_coming(void)
{
    EACH_SIDE(side, EVERY_SIDE) ties_close(&coming[side]);
}

void join_family(unsigned root, struct ties *ties)
{
    family.root = root;
    family.ties = *ties;
    ties_clear(ties);
    *is_member = true;
}

bool has_family(void)
{
    return is_member && *is_member;
}

void require_family(const char *function)
{
    if (!has_family())
        stop("%s() was called in a child that has no microns: only a call of fork() in code that "
             "`pudica cc` compiled copies them",
             function);
}

unsigned forks_so_far(void)
{
    return forks;
}

bool is_copying(void)
{
    return copying;
}

/* With the old keys, the system could lead a lane of one family into another. */
static void renew_keys(const uint8_t *nonce)
{
    EACH_SIDE(side, EVERY_SIDE)
    {
        channel_renew(family.keys[OUTWARD][side], nonce);
        channel_renew(family.keys[INWARD][side], nonce);
    }
}

static void ask_for_copy(unsigned side)
{
    struct lane *lane = lane_to(side);
    struct message message;
    message_begin(&message, COPY_YOURSELF, sizeof(struct request));
    memcpy(((struct request *)message.header)->nonce, coming_nonce, sizeof coming_nonce);
    if (!lane_send(lane, &message) || !ties_send(lane->fd, &coming[side]))
        lose(side);
    await_answer(lane, &message);
    message_wipe(&message);
}

static bool gives_child_a_family(void)
{
    return !copying && plan.sides[family.side].forks && has_family();
}

static _Thread_local bool child_gets_family;

static void before_fork(void)
{
    int error = errno;
    if ((child_gets_family = gives_child_a_family())) {
        pthread_mutex_lock(&forking);
        system_random(coming_nonce, sizeof coming_nonce);
        lanes_hold();
        ties_make(coming);
        lanes_release();
        EACH_SIDE(side, plan.sides[family.side].reaches) ask_for_copy(side);
    }
    lanes_hold();
    errno = error;
}

static void in_parent(void)
{
    if (child_gets_family) {
        close_coming();
        pthread_mutex_unlock(&forking);
    }
    lanes_release();
}

static void in_child(void)
{
    forks++;
    forking = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    lanes_forget();
    forget_children();
    int lifeline = family.ties.lifeline;
    /* A micron's child has a micron's secrets, so even without a family it must not live on. */
    bool keeps_lifeline = family.side != MAIN && !copying && !child_gets_family;
    family.ties.lifeline = keeps_lifeline ? -1 : lifeline;
    ties_close(&family.ties);
    family.ties.lifeline = keeps_lifeline ? lifeline : -1;
    family.root = family.side;
    if (child_gets_family) {
        join_family(family.side, &coming[family.side]);
        renew_keys(coming_nonce);
    }
    close_coming();
    if (family.side != MAIN && !copying)
        start_doorman();
    else if (child_gets_family)
        start_watching();
}

bool copy_this_micron(struct lane *lane, struct message *message)
{
    unsigned root = lane->peer;
    /* A copy can be thrown away with all that it has counted, so not everyone may ask for one. */
    expect(plan.sides[root].forks && has_door(root, root, family.side) &&
               message->size == sizeof(struct request),
           "'%s' asked for a copy, which the program's call graph does not allow", name_of(root));
    /* One at a time, or a copy would keep another's doors open. */
    static pthread_mutex_t one_copy = PTHREAD_MUTEX_INITIALIZER;
    struct ties ties;
    pthread_mutex_lock(&one_copy);
    bool is_open = ties_receive(lane->fd, &ties, root);
    copying = true;
    pid_t child = is_open ? fork() : 1;
    copying = false;
    if (child < 0)
        stop("cannot make a copy for a forked child: see `ulimit -l` and `ulimit -u`");
    if (child == 0) {
        one_copy = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        join_family(root, &ties);
        renew_keys(((struct request *)message->header)->nonce);
        be_doorman();
    }
    ties_close(&ties);
    pthread_mutex_unlock(&one_copy);
    message_begin(message, ANSWER, sizeof(struct header));
    return is_open && lane_send(lane, message);
}

void forks_init(void)
{
    long page =
        SYSTEM(mmap, 0, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (page < 0 || SYSTEM(madvise, page, PAGE_BYTES, MADV_WIPEONFORK) ||
        pthread_atfork(before_fork, in_parent, in_child))
        stop("cannot follow the program's forks");
    is_member = (bool *)page;
    EACH_SIDE(side, EVERY_SIDE) ties_clear(&coming[side]);
}
