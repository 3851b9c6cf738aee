#ifndef PUDICA_SANDBOX_H
#define PUDICA_SANDBOX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The classes of system_calls.def. targets/compiler/microns/plan.py has the first four too. */
enum class {
    FILES = 1 << 0,
    SOCKETS = 1 << 1,
    PROCESSES = 1 << 2,
    COPIES = 1 << 3, /* what a fork needs */
    DESCRIPTORS = 1 << 4,
    EVENTS = 1 << 5,
    TIME = 1 << 6,
    RANDOMNESS = 1 << 7,
    MEMORY = 1 << 8,
    THREADS = 1 << 9,
    SIGNALS = 1 << 10,
    IDENTITY = 1 << 11,
    LANES = 1 << 12,
    KEY_PROCESS_CALLS = 1 << 13,
};

struct sandbox {
    uint32_t classes;
    /* Calls that do not come through the gate raise SIGSYS, for a handler to make them there. */
    bool traps;
    /* Descriptors on which it may send and receive, whatever its classes. */
    const int32_t *lanes;
    size_t lane_count;
};

/* No core files, and no debugger or reader that is not privileged. */
void sandbox_refuse_dumps(void);

/* From here on, a system call that it does not allow kills the process, in any thread. */
void sandbox_enter(const struct sandbox *sandbox);

/* Whether the filter for these classes would let the call through. */
bool sandbox_allows(uint32_t classes, long number, const long arguments[6]);

#endif
