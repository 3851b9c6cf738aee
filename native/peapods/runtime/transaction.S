/* The core's transaction, on a workspace that is all stack. */
#define PUDICA_STACK_SIZE PEAPODS_STACK_SIZE
#define PUDICA_WORKSPACE_SIZE PEAPODS_STACK_SIZE
#include "../../core/transaction.S"
