/*
 * The master key's page. memfd_secret hides it from readers outside the process, and a
 * protection key hides it from the process's own threads unless they have opened it.
 */
#ifndef PUDICA_VAULT_H
#define PUDICA_VAULT_H

#include <stdbool.h>

/* Reads the key from `fd` straight into the page. Call it before any thread starts. */
void vault_init(int fd, bool accept_weak_storage);

/* The same, with a fresh key that the kernel writes into the page. */
void vault_init_random(bool accept_weak_storage);

/* For the calling thread. WRPKRU may abort a transaction, so these go around it. */
void vault_open(void);
void vault_close(void);

#endif
