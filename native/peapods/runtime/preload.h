/* A page fault aborts a transaction and is then forgotten, so pages must be present before. */
#ifndef PEAPODS_PRELOAD_H
#define PEAPODS_PRELOAD_H

#include <stddef.h>

/*
 * Touches what the transaction is known to use: the executable, within which the link check keeps
 * regions, the runtime's own data, and the locals and listed buffers of the call under way.
 */
void preload_known(void);

/* Touches what it may reach through pointers. Each number makes another guess; see guesses.c. */
void preload_guessed(size_t number);

#endif
