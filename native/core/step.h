/* The work of one transaction. */
#ifndef PUDICA_STEP_H
#define PUDICA_STEP_H

#include "workspace.h"

/* Leaves secrets in the workspace, the stack and the registers: call it by pudica_transact. */
enum pudica_status pudica_step(struct pudica_workspace *w, struct pudica_job *job);

/* Supplied by whoever hosts the core. It is called inside the transaction. */
block pudica_host_master_key(void);

#endif
