/* What this machine can do, found by trying. */
#ifndef PUDICA_MACHINE_H
#define PUDICA_MACHINE_H

#include <stdbool.h>

bool machine_has_aesni(void);
bool machine_has_adx(void);
bool machine_commits(void);

/* One page that the kernel itself cannot read through this process's mappings, or NULL. */
void *machine_secret_page(void);

/* All of it, as JSON on stdout. */
void machine_print(void);

#endif
