#ifndef PUDICA_FRONT_H
#define PUDICA_FRONT_H

#include "link.h"

/* Returns only with the key process's answer to this very call. */
void front_call(unsigned lane, const struct call *call, struct answer *answer);

#endif
