/*
 * memfd_secret hides memory from readers outside the process. A guard, which is a protection key,
 * also hides it from the process's own threads, unless they have opened the guard.
 */
#ifndef PUDICA_SECRET_MEMORY_H
#define PUDICA_SECRET_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

#define PAGE_BYTES 4096
#define PAGE_ALIGNED __attribute__((aligned(PAGE_BYTES)))

enum guard { UNGUARDED, CHANNEL_GUARD, KEY_GUARD };

/* Call it before any thread starts. */
void secret_memory_init(bool accept_weak_storage);

/*
 * Turns whole pages of a static object into secret memory, full of zeros. The program picks the
 * address, so a forged one cannot make it put secrets somewhere else.
 */
void secret_map(void *pages, size_t size, enum guard guard);

/* For the calling thread. */
void guard_open(enum guard guard);
void guard_close(enum guard guard);

#endif
