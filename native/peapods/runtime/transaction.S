/* The core's transaction, on a workspace that is the regions' stack: see stack.h. */
#define PUDICA_STACK_SIZE (PEAPODS_STACK_SIZE - 16)
#define PUDICA_WORKSPACE_SIZE PEAPODS_STACK_SIZE
#include "../../core/transaction.S"
