#ifndef PUDICA_WRITE_SET_H
#define PUDICA_WRITE_SET_H

#include <stddef.h>
#include <stdint.h>

#define L1_SETS 64
#define LISTED_WAYS 16

/* The cache lines that a transaction has written, by set. A count stops at LISTED_WAYS. */
struct write_set {
    uint64_t counts[L1_SETS], lines[L1_SETS][LISTED_WAYS];
};

static inline void add_line(struct write_set *written, uint64_t line)
{
    uint64_t *count = &written->counts[line % L1_SETS], *ways = written->lines[line % L1_SETS];
    for (size_t way = 0; way < *count; way++)
        if (ways[way] == line)
            return;
    if (*count < LISTED_WAYS)
        ways[(*count)++] = line;
}

static inline void add_write(struct write_set *written, uint64_t address, uint64_t size)
{
    add_line(written, address / 64);
    add_line(written, (address + size - 1) / 64);
}

#endif
