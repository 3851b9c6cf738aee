/*
 * Sends requests when they are due, whether or not earlier ones are answered. Latency counts from
 * that moment, so a stall of the server, or of ours, is charged to every request that it delays.
 */
#ifndef PUDICA_OPEN_LOOP_H
#define PUDICA_OPEN_LOOP_H

#include "resp.h"

#define MOST_LINKS 8

struct schedule {
    const char *address;
    uint64_t count; /* of requests, which are known by their number */
    uint64_t rate;  /* a second; with zero, all are due at the start */
    uint64_t seed;
    bool spins; /* it has a CPU to itself, and never sleeps, which would make it late */
};

struct load {
    unsigned senders, listeners; /* links with requests, and links to which the server pushes */
    void (*greet)(unsigned listener, struct link *link);
    unsigned (*sender_of)(uint64_t request);
    void (*put)(uint64_t request, struct link *link);
    /* These two call `complete` when a request has had all its effect. */
    void (*on_reply)(uint64_t request, const struct reply *reply);
    void (*on_push)(unsigned listener, const struct reply *reply);
    void (*audit)(void); /* when nothing more can come */
};

/* Runs the load, and prints what it measured. */
void run_open_loop(const struct schedule *schedule, const struct load *load);
void complete(uint64_t request);

/* Waits as `run_open_loop` does between two requests, to show the power that this alone draws. */
void run_idle(const struct schedule *schedule);

uint64_t nanoseconds(void);

/* A hash, as the source of all random choices. */
uint64_t mixed(uint64_t seed, uint64_t number);

/* Bytes that depend on `choice` alone. `size` is at most LONGEST_FILLER. */
#define LONGEST_FILLER 4096
const char *filler(uint64_t choice);

#endif
