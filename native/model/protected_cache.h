/* The state of the protected processor's hooks. targets/processor/cache.py mirrors these types. */
#ifndef PUDICA_PROTECTED_CACHE_H
#define PUDICA_PROTECTED_CACHE_H

#include "shortcut.h"

#define LINE 128
#define WAYS 4
#define L1_SETS 64 /* of two lines: 16 KiB */
#define PLAIN_PREFIX 0x3e

enum event { PAGE_FAULT, FILL, WRITE_BACK, DROP, WRONG_OWNER, STEP, DECODE };
enum side { CODE, DATA };

struct mapping {
    uint64_t frame; /* zero if absent */
    uint64_t is_private;
};

struct line {
    uint64_t address; /* virtual; zero if empty */
    uint64_t physical, owner, is_dirty, last_use;
};

struct cache {
    int (*stop)(void *engine);
    int (*serve)(int event, uint64_t argument); /* zero halts the program */
    void *engine;
    uint64_t base, size;
    uint8_t *view;
    const struct mapping *pages;
    struct line *lines;
    uint64_t sets;
    const struct shortcut *shortcut; /* or none */

    uint64_t owner;          /* the running compartment, or zero */
    uint64_t by_instruction; /* a prefix makes an access plain; otherwise its page decides */
    uint64_t is_plain, is_halted;
    uint64_t instructions, deadline, l1_misses, uses, events;

    /* For a system that leaves only the latest page of code and of data mapped. */
    uint8_t *faults;
    uint64_t fault_count, fault_capacity;
    uint64_t step_length, next_step;
    uint64_t fills, write_backs;
    uint64_t latest_page[2];

    uint64_t l1[2][L1_SETS][2];
};

/* Returns whether the program may go on. */
int serve(struct cache *c, enum event event, uint64_t argument);

/* Brings in the bytes, at most a line of them, or halts the program. */
EXPORT void pudica_cache_use(struct cache *c, enum side side, uint64_t address, uint64_t size,
                             int writes);

#endif
