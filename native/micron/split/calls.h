#ifndef PUDICA_SPLIT_CALLS_H
#define PUDICA_SPLIT_CALLS_H

#include "lanes.h"

/* Waits for the answer to what has just been sent, and serves the calls that come back first. */
void await_answer(struct lane *lane, struct message *answer);

/* Answers a lane's calls until it closes. */
void serve_lane(struct lane *lane);

#endif
