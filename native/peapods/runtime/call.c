/*
 * No address in a call is trusted. Sizes and kinds come from read-only tables, and wherever the
 * addresses lead, no two things may overlap: so nothing public can be a view of a secret.
 * The lab's control for `tamper` is built with PUDICA_LAB_TRUSTING, which lets them.
 */
#include "call.h"

#include "../../core/step.h"
#include "../../service/service.h"
#include "settled.h"
#include "stack.h"

struct run run;

struct span {
    const void *start;
    size_t size;
};

static bool overlap(struct span a, struct span b)
{
#ifdef PUDICA_LAB_TRUSTING
    return false;
#endif
    return a.size && b.size && ranges_overlap(a.start, a.size, b.start, b.size);
}

static bool contains(struct span outer, struct span inner)
{
    size_t offset = (uintptr_t)inner.start - (uintptr_t)outer.start;
    return offset <= outer.size && inner.size <= outer.size - offset;
}

/* Whether it leaves out the master key, the regions' stack and the marked globals. */
static bool avoids_fixed_secrets(struct span span)
{
    size_t globals_size = (size_t)(settled.globals_end - settled.globals_start);
    return !span.size || (pudica_host_is_public(NULL, span.start, span.size) &&
                          !overlap(span, (struct span){&peapods_stack, sizeof peapods_stack}) &&
                          !overlap(span, (struct span){settled.globals_start, globals_size}));
}

static bool is_secret(const struct peapods_slot *slot)
{
    return slot->kind == PEAPODS_MARKED || slot->kind == PEAPODS_CARRIED;
}

static const struct peapods_region *region_of(const struct call *call)
{
    return &settled.regions[call->region];
}

static struct span buffer_span(const struct call *call, size_t index)
{
    return (struct span){call->buffers[index].data, call->buffers[index].size};
}

enum { OWN_SPANS = 3 };

/* All that the runtime or the frame leads to: the slots, the buffers, their seals, and the rest. */
static struct span span_at(const struct call *call, size_t index)
{
    const struct peapods_region *region = region_of(call);
    if (index < region->slot_count)
        return (struct span){call->frame[index], region->slots[index].size};
    if ((index -= region->slot_count) < call->buffer_count)
        return buffer_span(call, index);
    if ((index -= call->buffer_count) < call->buffer_count)
        return (struct span){call->buffers[index].seal, sizeof(struct peapods_seal)};
    if ((index -= call->buffer_count) == 0)
        return (struct span){&run, sizeof run};
    if (index == 1)
        return (struct span){__start_peapods_pieces,
                             settled.global_count * sizeof(struct peapods_piece)};
    size_t seals = 0;
    for (size_t i = 0; i < region->slot_count; i++)
        seals += is_secret(&region->slots[i]);
    return (struct span){call->seals, seals * sizeof(struct peapods_seal)};
}

/* A program may list an array of its own frame. */
static bool holds_buffer(const struct call *call, size_t slot, size_t other)
{
    const struct peapods_region *region = region_of(call);
    return slot < region->slot_count && region->slots[slot].kind == PEAPODS_SHARED &&
           other - region->slot_count < call->buffer_count &&
           contains(span_at(call, slot), span_at(call, other));
}

const struct peapods_region *call_fetch(struct call *call)
{
    const volatile struct call *given = &run.call;
    call->region = given->region;
    call->frame = given->frame;
    call->seals = given->seals;
    call->buffer_count = given->buffer_count;
    REFUSE_UNLESS(call->region < settled.region_count && call->buffer_count <= PEAPODS_MAX_BUFFERS,
                  REFUSED_MISPLACED);
    for (size_t i = 0; i < call->buffer_count; i++) {
        const volatile struct listed *buffer = &given->buffers[i];
        call->buffers[i] = (struct listed){buffer->data, buffer->size, buffer->seal};
        REFUSE_UNLESS(call->buffers[i].size <= PEAPODS_MAX_SIZE, REFUSED_MISPLACED);
    }
    return region_of(call);
}

void call_fetch_frame(struct call *call, void **frame)
{
    size_t slots = region_of(call)->slot_count;
    REFUSE_UNLESS(avoids_fixed_secrets((struct span){call->frame, slots * sizeof *frame}),
                  REFUSED_MISPLACED);
    for (size_t i = 0; i < slots; i++)
        frame[i] = ((void *volatile *)call->frame)[i];
    call->frame = frame;

    for (size_t i = 0; i < slots + 2 * call->buffer_count + OWN_SPANS; i++) {
        struct span span = span_at(call, i);
        REFUSE_UNLESS(avoids_fixed_secrets(span), REFUSED_MISPLACED);
        for (size_t earlier = 0; earlier < i; earlier++)
            REFUSE_UNLESS(!overlap(span, span_at(call, earlier)) || holds_buffer(call, earlier, i),
                          REFUSED_MISPLACED);
    }
}

bool call_next_piece(const struct call *call, struct cursor *at)
{
    size_t index = at->position++;
    if (index < settled.global_count) {
        const struct peapods_piece *global = &settled.globals[index];
        at->piece = (struct piece){global->data, global->size, &__start_peapods_pieces[index].seal,
                                   GLOBAL, NULL};
        return true;
    }
    if (!call)
        return false;
    const struct peapods_region *region = region_of(call);
    for (index -= settled.global_count; index < region->slot_count; index++, at->position++) {
        const struct peapods_slot *slot = &region->slots[index];
        if (is_secret(slot)) {
            at->piece = (struct piece){call->frame[index], slot->size,
                                       &call->seals[at->seals_used++], LOCAL, slot};
            return true;
        }
    }
    if ((index -= region->slot_count) >= call->buffer_count)
        return false;
    const struct listed *buffer = &call->buffers[index];
    at->piece = (struct piece){buffer->data, buffer->size, buffer->seal, BUFFER, NULL};
    return true;
}

static const struct call *call_under_way(const char *asker)
{
    if (!in_region())
        die("%s is called outside a region", asker);
    return peapods_stack.call;
}

void peapods_require_public(const void *data, size_t size)
{
    const struct call *call = call_under_way(__func__);
    struct span span = {data, size};
    REFUSE_UNLESS(avoids_fixed_secrets(span), REFUSED_POINTER);
    EACH_PIECE(call, at)
    {
        REFUSE_UNLESS(!overlap(span, (struct span){at.piece.data, at.piece.size}), REFUSED_POINTER);
    }
}

void peapods_require_listed(const void *data, size_t size)
{
    const struct call *call = call_under_way(__func__);
    bool is_listed = false;
    for (size_t i = 0; i < call->buffer_count; i++)
        is_listed |= contains(buffer_span(call, i), (struct span){data, size});
    REFUSE_UNLESS(is_listed, REFUSED_POINTER);
}
