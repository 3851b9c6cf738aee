/* libcrypto keeps the session keys in memory that it allocates. This puts it in secret memory. */
#ifndef PUDICA_SECRET_HEAP_H
#define PUDICA_SECRET_HEAP_H

#include <stdbool.h>

void secret_heap_init(unsigned lanes);

/* Where the calling thread's allocations go. The heap is behind CHANNEL_GUARD. */
void secret_heap_use(bool secret);

#endif
