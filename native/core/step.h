/* The work of one transaction. */
#ifndef PUDICA_STEP_H
#define PUDICA_STEP_H

#include "workspace.h"

/* Leaves secrets in the workspace, the stack and the registers: call it by pudica_transact. */
enum pudica_status pudica_step(struct pudica_workspace *w, struct pudica_job *job);

/* Supplied by whoever hosts the core, and called inside the transaction. */
block pudica_host_master_key(void);

/*
 * Whether the range leaves out all that the host keeps secret: the master key, and `w` under any
 * other address. Neither function may rely on memory that an attacker can write.
 */
bool pudica_host_is_public(struct pudica_workspace *w, const void *start, size_t size);

#endif
