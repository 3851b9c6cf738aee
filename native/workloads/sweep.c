/*
 * bench-sweep ADDRESS: reads and writes memory for the one client that connects, which also holds
 * the clock. lab/bench/cost/sweep.py is that client.
 *
 * Word i of a region holds MULTIPLIER * i + salt, for an odd salt that the client chooses. Modulo
 * a power of two, that is the next index on a random cycle through all words. So the client can
 * compute every answer in a few steps, while we can only get it from the memory.
 */
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "address.h"

#define MULTIPLIER 6364136223846793005u
#define MOST_WORDS ((uint64_t)1 << 27)
#define WAIT_SECONDS 120 /* for the client */

enum action { ALLOCATE, SEQUENTIAL_READ, SEQUENTIAL_WRITE, RANDOM_READ, RANDOM_WRITE };

struct order {
    uint64_t action;
    uint64_t offset, words; /* the region; `words` is a power of two, and at least 8 */
    uint64_t accesses;      /* sequential ones come in whole passes */
    uint64_t salt;
};

/* Volatile: every access is made, as one of 64 bits. */
typedef volatile uint64_t word;

static uint64_t sequential_read(word *region, struct order order)
{
    uint64_t sum = 0;
    for (uint64_t done = 0; done < order.accesses; done += order.words)
        for (word *at = region; at < region + order.words; at += 8)
            sum += at[0] + at[1] + at[2] + at[3] + at[4] + at[5] + at[6] + at[7];
    return sum;
}

static uint64_t sequential_write(word *region, struct order order)
{
    for (uint64_t done = 0; done < order.accesses; done += order.words) {
        uint64_t value = order.salt;
#pragma GCC unroll 8
        for (uint64_t i = 0; i < order.words; i++, value += MULTIPLIER)
            region[i] = value;
    }
    return 0;
}

/* Each read gives the next address, so none can begin before the last has ended. */
static uint64_t random_read(word *region, struct order order)
{
    uint64_t i = 0;
    for (uint64_t done = 0; done < order.accesses; done++)
        i = region[i] & (order.words - 1);
    return i;
}

static uint64_t random_write(word *region, struct order order)
{
    uint64_t i = 0;
    for (uint64_t done = 0; done < order.accesses; done++) {
        uint64_t value = MULTIPLIER * i + order.salt;
        region[i] = value;
        i = value & (order.words - 1);
    }
    return i;
}

static uint64_t (*const patterns[])(word *, struct order) = {
    [SEQUENTIAL_READ] = sequential_read,
    [SEQUENTIAL_WRITE] = sequential_write,
    [RANDOM_READ] = random_read,
    [RANDOM_WRITE] = random_write,
};

int main(int argc, char **argv)
{
    alarm(WAIT_SECONDS);
    umask(0); /* the folder keeps others out, and a launcher may have made us another user */
    int client = argc == 2 ? accept_one(argv[1]) : -1;
    if (client < 0) {
        perror("bench-sweep cannot listen");
        return 1;
    }
    alarm(0);
    uint64_t *memory = NULL, capacity = 0;
    for (struct order order; recv(client, &order, sizeof order, MSG_WAITALL) == sizeof order;) {
        uint64_t answer = order.salt;
        if (order.action == ALLOCATE && !memory && order.words <= MOST_WORDS) {
            capacity = order.words;
            memory = mmap(NULL, capacity * sizeof *memory, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (memory == MAP_FAILED) {
                perror("bench-sweep cannot allocate");
                return 1;
            }
            /* Whether a process gets huge pages is luck, which would pass for a launcher's cost. */
            madvise(memory, capacity * sizeof *memory, MADV_NOHUGEPAGE);
        } else if (order.action != ALLOCATE && order.action <= RANDOM_WRITE && order.words >= 8 &&
                   !(order.words & (order.words - 1)) && order.words <= capacity &&
                   order.offset <= capacity - order.words) {
            answer = patterns[order.action](memory + order.offset, order);
        } else {
            fputs("bench-sweep got a bad order\n", stderr);
            return 1;
        }
        if (send(client, &answer, sizeof answer, MSG_NOSIGNAL) != sizeof answer)
            return 1;
    }
    return 0;
}
