/*
 * memfd_secret hides memory from readers outside the process. A guard, which is a protection key,
 * also hides it from the process's own threads, unless they have opened the guard.
 */
#ifndef PUDICA_SECRET_MEMORY_H
#define PUDICA_SECRET_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

enum guard { UNGUARDED, CHANNEL_GUARD, KEY_GUARD };

/*
 * Each stops the process if the machine lacks what it needs, or warns if that is accepted. Call
 * them before any thread starts. `remedy` says how to accept.
 */
void secret_memory_init(bool accept_weak_storage, const char *remedy);
void guards_init(bool accept_weak_storage, const char *remedy);

bool has_secret_memory(void);

/* Returns a descriptor of so many bytes of secret memory, or a negated error number. */
int secret_file(size_t size);

/*
 * Some kernels count a secret page against the limit only when it is first touched, and answer
 * with SIGBUS. Here the kernel touches each one, which gives an error instead, and gives it now.
 */
bool bring_in(void *pages, size_t size);

/*
 * Turns whole pages of a static object into secret memory, full of zeros. The program picks the
 * address, so a forged one cannot make it put secrets somewhere else.
 */
void secret_map(void *pages, size_t size, enum guard guard);

/* For the calling thread. */
void guard_open(enum guard guard);
void guard_close(enum guard guard);

#endif
