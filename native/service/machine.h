/* What this machine can do, found by trying. */
#ifndef PUDICA_MACHINE_H
#define PUDICA_MACHINE_H

#include <stdbool.h>

bool machine_has_aesni(void);
bool machine_commits(void);

/* Replaces a whole page by one that even the kernel cannot read through this process's mappings. */
bool machine_make_secret(void *page);

/* All of it, as JSON on stdout. */
void machine_print(void);

#endif
