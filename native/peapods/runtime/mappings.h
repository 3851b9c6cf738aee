/* The process's own memory, without its code and without devices, where a read can have effects. */
#ifndef PEAPODS_MAPPINGS_H
#define PEAPODS_MAPPINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct mapping {
    uintptr_t start, end;
    bool is_writable, is_shared, is_file;
};

struct mappings {
    struct mapping *list; /* by address; the caller frees it */
    size_t count;
};

/* There are none without /proc. */
struct mappings mappings_read(void);

/* The one that holds the address, or NULL. */
const struct mapping *mappings_find(const struct mappings *all, uintptr_t address);

#endif
