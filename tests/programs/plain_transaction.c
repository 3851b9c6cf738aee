/* Replaces transaction.S under the sanitizers, which cannot follow a switch of stacks. */
#include <string.h>

#include "core/step.h"
#include "core/transaction.h"

uint64_t pudica_transact(struct pudica_workspace *w, struct pudica_job *job)
{
    uint64_t status = pudica_step(w, job);
    memset(w, 0, sizeof *w);
    return status;
}

bool pudica_try_commit(void)
{
    return true;
}
