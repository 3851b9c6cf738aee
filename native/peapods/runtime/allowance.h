/* A limit on the memory that guessing at a region's pages may add to the process. */
#ifndef PEAPODS_ALLOWANCE_H
#define PEAPODS_ALLOWANCE_H

#include <stdbool.h>
#include <stddef.h>

struct allowance {
    int statm;
    size_t most_resident, most_faults; /* in pages */
    bool is_spent;
};

struct allowance allowance_open(size_t bytes);
bool allowance_is_spent(struct allowance *allowance);
void allowance_close(struct allowance *allowance);

#endif
