/* An abort does not say which page was absent, so all but a region's own pages must be guessed. */
#ifndef PEAPODS_GUESSES_H
#define PEAPODS_GUESSES_H

#include <stddef.h>
#include <stdint.h>

#include "../abi.h"

/* Where the pointers that a region can use come from. */
struct roots {
    const struct peapods_region *region;
    void *const *frame;
    uintptr_t globals_start, globals_end; /* the executable's .data and .bss */
};

/* Touches the pages of one guess. They count from 0, the likeliest and cheapest, and run out. */
void guess_pages(size_t number, const struct roots *roots);

#endif
