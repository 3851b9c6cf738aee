/*
 * The operation that a host tries at start-up, before it relies on the IFMA back end. Intel does
 * not promise that any instruction commits, and its manual is silent on ZMM registers.
 * The input is 1, so the answer is known and tells nothing; blinded, it is as much work as any.
 */
#ifndef PUDICA_PROBE_H
#define PUDICA_PROBE_H

#include "job.h"

static inline void pudica_probe_order(struct pudica_job *job, const struct pudica_key *key)
{
    job->key = key;
    job->order.mode = PUDICA_MODE_RAW;
    fill_bytes(job->order.input, 0, sizeof job->order.input);
    job->order.input[key->bits / 8 - 1] = 1;
}

static inline bool pudica_probe_passed(const struct pudica_job *job, enum pudica_status status)
{
    uint8_t difference = status != PUDICA_OK;
    for (size_t i = 0; i < job->key->bits / 8; i++)
        difference |= job->output[i] ^ job->order.input[i];
    return !difference;
}

#endif
