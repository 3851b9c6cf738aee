/* A call of a marked function, at both of its ends. */
#include "calls.h"

#include <errno.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>

#include "arguments.h"
#include "ending.h"
#include "forks.h"
#include "gate.h"
#include "start.h"
#include "system.h"

/* The thread is in the runtime, where a signal's handler must not start another call. */
static _Thread_local bool is_crossing;

static const struct micron_entry *entry_of(const struct micron_gate *gate)
{
    return (const void *)((uintptr_t)&plan + (uintptr_t)gate->offset);
}

static const struct micron_gate *gate_of(const struct micron_entry *entry)
{
    for (size_t low = 0, high = plan.gate_count; low < high;) {
        const struct micron_gate *gate = &plan.gates[(low + high) / 2];
        if (entry_of(gate) == entry)
            return gate;
        if ((uintptr_t)entry_of(gate) < (uintptr_t)entry)
            low = (size_t)(gate - plan.gates) + 1;
        else
            high = (size_t)(gate - plan.gates);
    }
    stop("%s() is in no micron: link the program with `pudica cc`", entry->name);
}

/* Each process has its own buffer for stdout, so whoever has the turn empties it first. */
static void keep_output_in_order(void)
{
    static bool has_warned;
    /* The program's own check of its output may be on another side, or find nothing to flush. */
    if (__fpending(stdout) && fflush(stdout) &&
        !__atomic_test_and_set(&has_warned, __ATOMIC_RELAXED))
        warn("output to stdout was lost: %s", strerrordesc_np(errno));
}

static bool answer(struct lane *lane, struct message *call)
{
    uint32_t number = call->header->gate;
    expect(number < plan.gate_count && plan.gates[number].side == family.side,
           "a call names a function that is not here");
    const struct micron_entry *entry = entry_of(&plan.gates[number]);
    expect(plan.gates[number].callers & SET_OF(lane->peer),
           "%s() was called by '%s', which the program's call graph does not allow", entry->name,
           name_of(lane->peer));
    struct layout layout;
    void *frame = unpack_call(entry, &layout, call);

    unsigned forks = forks_so_far();
    errno = call->header->number;
    is_crossing = false;
    entry->invoke(frame);
    is_crossing = true;
    call->header->number = errno;

    keep_output_in_order();
    if (forks_so_far() != forks)
        stop("a forked child returned from %s(): end it with exit()", entry->name);
    turn_into_answer(entry, &layout, call);
    return lane_send(lane, call);
}

/* Acts on a message that is no answer. False if the other end has closed. */
static bool act_on(struct lane *lane, struct message *message)
{
    expect(family.side != MAIN, "a micron sent a call to the main process");
    if (message->header->kind == COPY_YOURSELF)
        return copy_this_micron(lane, message);
    expect(message->header->kind == CALL, "a message came out of turn");
    return answer(lane, message);
}

void serve_lane(struct lane *lane)
{
    struct message message;
    is_crossing = true;
    while (lane_receive(lane, &message, false) && act_on(lane, &message))
        continue;
    is_crossing = false;
}

void await_answer(struct lane *lane, struct message *message)
{
    while (lane_receive(lane, message, true)) {
        if (message->header->kind == ANSWER)
            return;
        if (message->header->kind == EXIT) {
            is_crossing = false;
            follow_exit(message->header->number);
        }
        if (!act_on(lane, message))
            break;
    }
    lose(lane->peer);
}

static __attribute__((noinline)) void call_across(const struct micron_gate *gate, void *frame)
{
    const struct micron_entry *entry = entry_of(gate);
    int error = errno;
    if (is_crossing)
        stop("%s() was called by a signal's handler, or after a jump out of one, while another "
             "call was under way",
             entry->name);
    start_microns();
    require_family(entry->name);
    if (!(plan.sides[family.side].reaches & SET_OF(gate->side)))
        stop("%s() was called by code that `pudica cc` did not compile", entry->name);
    keep_output_in_order();

    is_crossing = true;
    struct lane *lane = lane_to(gate->side);
    struct layout layout;
    struct message message;
    pack_call(entry, frame, &layout, &message);
    message.header->gate = (uint32_t)(gate - plan.gates);
    message.header->number = error;
    if (!lane_send(lane, &message))
        lose(gate->side);
    await_answer(lane, &message);
    expect(message.header->gate == gate - plan.gates, "an answer is another function's");
    unpack_answer(entry, frame, &layout, &message);
    error = message.header->number;
    message_wipe(&message);
    wipe_registers();
    is_crossing = false;
    errno = error;
}

void micron_call_v1(const struct micron_entry *entry, void *frame)
{
    const struct micron_gate *gate = gate_of(entry);
    if (gate->side == family.side)
        entry->invoke(frame);
    else
        call_across(gate, frame);
}
