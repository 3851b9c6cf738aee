/*
 * A micron's memory. All that is private and writable is secret, whoever asks for it: the program,
 * a library, malloc, or pthread_create. The micron chooses each address itself, so that the system
 * cannot lay one mapping over another.
 *
 * These functions stand in for system calls, and return what those would.
 */
#ifndef PUDICA_ADDRESS_SPACE_H
#define PUDICA_ADDRESS_SPACE_H

#include <sys/types.h>

/* Moves what the process has so far. It must have one thread. */
void make_memory_secret(void);

long map_memory(const long arguments[6]);
long unmap_memory(const long arguments[6]);
long fixed_break(void);

/* Secret memory is shared memory to the kernel, so a child needs a copy made for it. */
long fork_with_own_memory(long flags, pid_t *child_id);

#endif
