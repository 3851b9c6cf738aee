/* Keeps the seals of listed buffers by address, from one region to the next. Not thread-safe. */
#ifndef PEAPODS_BUFFERS_H
#define PEAPODS_BUFFERS_H

#include "call.h"

/* Fills `found` with each distinct buffer in `args`, and returns their number. */
size_t buffers_find(const struct peapods_args *args, struct listed *found, const char *where);

void buffers_forget(void *data);

#endif
