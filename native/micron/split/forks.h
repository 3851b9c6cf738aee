/*
 * A forked child must see what it would in one process: its own copy of every global. So each
 * micron that it can reach forks too (Panoply IV-B, strategy 1).
 */
#ifndef PUDICA_FORKS_H
#define PUDICA_FORKS_H

#include "lanes.h"

void forks_init(void);

/* In a process that has just become a member of a family. */
void join_family(unsigned root, struct ties *ties);

/* Stops a child that has no family, and so cannot call the function. */
void require_family(const char *function);
bool has_family(void);

/* How many forks lie between the first process of this side and this one. */
unsigned forks_so_far(void);

/* Answers COPY_YOURSELF. False if the other end has closed. */
bool copy_this_micron(struct lane *lane, struct message *request);

/* Whether the calling thread's fork makes such a copy, which `wait` must not see. */
bool is_copying(void);

#endif
