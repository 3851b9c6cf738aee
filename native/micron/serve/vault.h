/* The master key and the workspaces, which only the core may touch. */
#ifndef PUDICA_MICRON_VAULT_H
#define PUDICA_MICRON_VAULT_H

#include "calls.h"

/* Reads the master key from `fd` straight into secret memory. */
void vault_init(int fd, unsigned lanes);

void vault_answer(unsigned lane, const struct call *call, struct answer *answer);

#endif
