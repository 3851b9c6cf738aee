/*
 * Accesses to memory that may be another thread's, secret, or no longer mapped. The kernel makes
 * them, with the thread's own rights and page tables. So they set the Accessed and Dirty bits,
 * which MADV_POPULATE_WRITE does not; a fault is only an error; and the data stays out of our
 * registers.
 */
#ifndef PEAPODS_PROBE_H
#define PEAPODS_PROBE_H

#include <stdbool.h>
#include <stdint.h>

void probe_read(uintptr_t address);

/* Atomic, and changes nothing. */
void probe_write(uintptr_t address);

/* Whether the four aligned bytes at the address can be read, and have this value. */
bool probe_equals(uintptr_t address, uint32_t value);

/* The word at the address, or zero. This one does show the data. */
uintptr_t probe_load(uintptr_t address);

#endif
