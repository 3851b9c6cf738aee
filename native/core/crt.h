/*
 * Blinded RSA-CRT in resumable units, two for each bit of a prime. A scalar back end takes the bits
 * of dp, then those of dq. The IFMA back end takes a bit of both in every even unit.
 * Only w->state and w->table carry anything from one unit to the next.
 */
#ifndef PUDICA_CRT_H
#define PUDICA_CRT_H

#include "workspace.h"

static inline size_t pudica_units_per_prime(const struct pudica_workspace *w)
{
    return 64 * w->n;
}

/*
 * Bits of exponent for each multiplication. Five would not keep a longer key's table within 4 KiB.
 * And as every step opens the whole table, with many steps the smaller table is the faster one.
 */
static inline size_t pudica_window(const struct pudica_workspace *w)
{
    if (w->back_end == PUDICA_IFMA)
        return PUDICA_PAIR_WINDOW(w->n);
    return w->n == 16 && w->bound.order.splits < 32 ? 5 : 4;
}

/* The window of d - 1 that starts at `bit`. `half` is 0 for p and 1 for q. */
size_t pudica_exponent_window(const struct pudica_workspace *w, size_t half, size_t bit);

/* Runs the units from `first` up to, not including, `end`. */
void pudica_crt_advance(struct pudica_workspace *w, size_t first, size_t end);
void pudica_crt_ifma_advance(struct pudica_workspace *w, size_t first, size_t end);

/* After the last unit: the checked result as big-endian bytes inside the workspace, or NULL. */
uint8_t *pudica_crt_finish(struct pudica_workspace *w);
uint8_t *pudica_crt_ifma_finish(struct pudica_workspace *w);

#endif
