/* What a worker and its keeper share. */
#ifndef PUDICA_KEEPER_H
#define PUDICA_KEEPER_H

#define KEEPER_WORKSPACE 0
#define KEEPER_JOB 8
#define KEEPER_OUTCOME 16
#define KEEPER_TURN 24

#define KEEPERS_TURN 0
#define WORKERS_TURN 1

#ifndef __ASSEMBLER__
#include "workspace.h"

struct keeper {
    struct pudica_workspace *workspace;
    struct pudica_job *job;
    uint64_t outcome;
    uint32_t turn;
} __attribute__((aligned(64)));

_Static_assert(offsetof(struct keeper, job) == KEEPER_JOB &&
                   offsetof(struct keeper, outcome) == KEEPER_OUTCOME &&
                   offsetof(struct keeper, turn) == KEEPER_TURN,
               "register.S uses these offsets");

void *keeper_run(void *keeper);

#endif
#endif
