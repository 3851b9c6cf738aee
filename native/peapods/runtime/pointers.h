/* Finds what may be pointers, as a conservative garbage collector does. */
#ifndef PEAPODS_POINTERS_H
#define PEAPODS_POINTERS_H

#include "mappings.h"

#define MAX_POINTERS 256
#define MAX_UPPER_HALVES 16

/* Clear it after use: a number can pass for a pointer. */
struct pointers {
    const struct mappings *mappings;
    uint32_t upper_halves[MAX_UPPER_HALVES]; /* of the mapped addresses */
    size_t upper_half_count;
    uintptr_t found[MAX_POINTERS]; /* the nearest first */
    size_t count, followed;
};

void pointers_init(struct pointers *pointers, const struct mappings *mappings);

/* Adds those that lie in this memory, until there are `limit`. */
void pointers_scan(struct pointers *pointers, uintptr_t start, uintptr_t end, size_t limit);

/* Adds those near where the known ones lead, and so on, until there are `limit`. */
void pointers_follow(struct pointers *pointers, size_t limit);

#endif
