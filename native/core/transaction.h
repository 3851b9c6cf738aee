#ifndef PUDICA_TRANSACTION_H
#define PUDICA_TRANSACTION_H

#include "workspace.h"

/* Set in the result after an abort; the low 32 bits are then RTM's status. */
#define PUDICA_TRANSACTION_ABORTED ((uint64_t)1 << 32)

#define RTM_CONFLICT (1u << 2)
#define RTM_CAPACITY (1u << 3)

/*
 * Tries pudica_step once, in a transaction and on the workspace's own stack, and wipes the
 * workspace and the registers before it commits; the step itself wipes ZMM16-31 if it uses them.
 * Returns the step's status, or an abort.
 * No signal or interrupt handler may run meanwhile: there is no room for one on that stack.
 */
uint64_t pudica_transact(struct pudica_workspace *w, struct pudica_job *job);

/* Whether one empty transaction commits. Without RTM it may raise an invalid-opcode fault. */
bool pudica_try_commit(void);

#endif
