/* A page fault aborts a transaction and is then forgotten, so pages must be present before. */
#ifndef PEAPODS_PRELOAD_H
#define PEAPODS_PRELOAD_H

#include <stddef.h>

/* All code and constants of the executable. The link check keeps regions within it. */
void preload_program(void);

/* Makes the pages writable, and changes nothing. */
void preload_data(void *data, size_t size);

/* The last resort, for memory that a region reaches through unlisted pointers. */
void preload_mappings(void);

#endif
