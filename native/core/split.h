/*
 * Carries an operation from one transaction to the next.
 *
 * Each operation has a key of its own, derived from the master key and from a MAC over the wrapped
 * key, the back end, the input and a random seed. The nonce is the step. Everything that is sealed
 * follows from those same values, so even an attacker who replays the seed or rewinds the step
 * never gets two plaintexts under one key and nonce.
 */
#ifndef PUDICA_SPLIT_H
#define PUDICA_SPLIT_H

#include "workspace.h"

/* Switches w->cipher from the master key to the operation's. Step 0 names the operation. */
void pudica_split_bind(struct pudica_workspace *w, struct pudica_sealed *sealed, size_t step);

/* Seals what `step` needs, after the units from `first` to `end` have run. */
void pudica_split_save(struct pudica_workspace *w, struct pudica_sealed *sealed, size_t step,
                       size_t first, size_t end);

/* False if `sealed` was altered, or belongs to another key, operation or step. */
bool pudica_split_restore(struct pudica_workspace *w, const struct pudica_sealed *sealed,
                          size_t step, size_t first);

/* n secret pseudo-random limbs for the given prime. */
void pudica_blinding_value(const struct pudica_workspace *w, size_t half, limb *out);

#endif
