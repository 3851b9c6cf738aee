/* The one function that the key process offers. Sizes are fixed, so they tell nothing. */
#ifndef PUDICA_CALLS_H
#define PUDICA_CALLS_H

#include "job.h"

struct call {
    struct pudica_key key; /* wrapped; the core authenticates it */
    uint32_t mode;
    uint32_t back_end; /* the fastest that may be used, if the CPU has it */
    uint8_t input[PUDICA_MAX_BYTES];
};

struct answer {
    uint32_t status, result_size;
    uint32_t back_end; /* the one that was used */
    uint8_t output[PUDICA_MAX_BYTES];
} PUDICA_ALIGNED;

#ifdef PUDICA_LAB
#define MODE_HEARTBEAT 0x80 /* the input is a struct heartbeat */

struct heartbeat {
    uint64_t address, size;
};
#endif

#endif
