/* Moves a process's memory into a new secret file, at the same addresses. */
#ifndef PUDICA_REGIONS_H
#define PUDICA_REGIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_REGIONS 65536

/* It must itself lie in memory that is not moved. */
struct regions {
    size_t count;
    int fd; /* has their content, one after another */
    struct region {
        uintptr_t start, end;
        int protection;
        bool is_secret;
    } list[MAX_REGIONS];
    char text[8192];
};

/* Finds all private, writable memory but the current stack and the list itself. */
void find_ordinary_regions(struct regions *regions);
bool find_secret_regions(struct regions *regions);

/* Copies them into a new file, through a window at a free address. False if it has no room. */
#define WINDOW_SIZE (256 * 1024)
bool copy_regions(struct regions *regions, uintptr_t window);

/* Maps the copies over the originals. It writes to nothing but the stack. */
void adopt_regions(const struct regions *regions);

#endif
