#include "arguments.h"

#include <string.h>

#include "system.h"

#define IS_NULL UINT64_MAX /* in place of a size */
#define WRONG_SIZE "a call of %s() has a wrong size"
#define EACH_BUFFER(i) for (size_t i = 0; i < entry->buffer_count; i++)

static uint64_t rounded_up(uint64_t size, uint64_t unit)
{
    return (size + unit - 1) & -unit;
}

static uint8_t *pointer_in(const void *frame, const struct micron_buffer *buffer)
{
    uint8_t *pointer;
    memcpy(&pointer, (const uint8_t *)frame + buffer->offset, sizeof pointer);
    return pointer;
}

static void set_pointer(void *frame, const struct micron_buffer *buffer, void *pointer)
{
    memcpy((uint8_t *)frame + buffer->offset, &pointer, sizeof pointer);
}

static uint64_t size_of(const struct micron_buffer *buffer, const void *frame)
{
    const uint8_t *pointer = pointer_in(frame, buffer);
    if (!pointer)
        return IS_NULL;
    uint64_t size = buffer->measure ? buffer->measure(frame) : strlen((const char *)pointer) + 1;
    return size > MAX_CALL ? MAX_CALL + 1 : size;
}

static size_t sizes_at(const struct micron_entry *entry)
{
    return sizeof(struct header) + rounded_up(entry->frame_size, sizeof(uint64_t));
}

static size_t sizes_size(const struct micron_entry *entry)
{
    return entry->buffer_count * sizeof(uint64_t);
}

/* Works the rest of the layout out from its sizes. False if the call would be too large. */
static bool lay_out(const struct micron_entry *entry, struct layout *layout)
{
    uint64_t end = sizes_at(entry) + sizes_size(entry);
    for (int goes_back = 1; goes_back >= 0; goes_back--) {
        EACH_BUFFER(i)
        {
            if (layout->sizes[i] == IS_NULL ||
                !!(entry->buffers[i].flow & MICRON_FLOWS_OUT) != goes_back)
                continue;
            if (layout->sizes[i] > MAX_CALL)
                return false;
            layout->offsets[i] = (uint32_t)(end = rounded_up(end, ALIGNMENT));
            end += layout->sizes[i];
        }
        end = rounded_up(end, sizeof(block));
        *(goes_back ? &layout->answer_size : &layout->call_size) = (uint32_t)end;
    }
    return end <= MAX_CALL;
}

/* The copy that came back last would undo what was written to the other. */
static bool outputs_overlap(const struct micron_entry *entry, const void *frame,
                            const struct layout *layout)
{
    EACH_BUFFER(i) for (size_t j = 0; j < i; j++)
    {
        const struct micron_buffer *one = &entry->buffers[i], *other = &entry->buffers[j];
        uintptr_t a = (uintptr_t)pointer_in(frame, one), b = (uintptr_t)pointer_in(frame, other);
        if (one->flow & other->flow & MICRON_FLOWS_OUT && a && b && layout->sizes[i] &&
            layout->sizes[j] && (a - b < layout->sizes[j] || b - a < layout->sizes[i]))
            return true;
    }
    return false;
}

void pack_call(const struct micron_entry *entry, const void *frame, struct layout *layout,
               struct message *call)
{
    EACH_BUFFER(i) layout->sizes[i] = size_of(&entry->buffers[i], frame);
    if (!lay_out(entry, layout))
        stop("a call of %s() has a negative size, or more than %u MiB", entry->name,
             MAX_CALL >> 20);
    if (outputs_overlap(entry, frame, layout))
        stop("a call of %s() has two MICRON_OUT buffers that overlap", entry->name);
    message_begin(call, CALL, layout->call_size);
    uint8_t *data = (uint8_t *)call->header;
    void *sent_frame = memcpy(call->header + 1, frame, entry->frame_size);
    memcpy(data + sizes_at(entry), layout->sizes, sizes_size(entry));
    EACH_BUFFER(i)
    {
        const struct micron_buffer *buffer = &entry->buffers[i];
        set_pointer(sent_frame, buffer, NULL);
        /* An unfilled buffer of a micron's may hold any of its secrets. */
        if (layout->sizes[i] != IS_NULL && (buffer->flow & MICRON_FLOWS_IN || family.side == MAIN))
            memcpy(data + layout->offsets[i], pointer_in(frame, buffer), layout->sizes[i]);
    }
}

void unpack_answer(const struct micron_entry *entry, void *frame, const struct layout *layout,
                   const struct message *answer)
{
    expect(answer->size == layout->answer_size, "an answer of %s() has a wrong size", entry->name);
    memcpy(frame, answer->header + 1, entry->result_size);
    EACH_BUFFER(i)
    {
        if (layout->sizes[i] != IS_NULL && entry->buffers[i].flow & MICRON_FLOWS_OUT)
            memcpy(pointer_in(frame, &entry->buffers[i]),
                   (uint8_t *)answer->header + layout->offsets[i], layout->sizes[i]);
    }
}

void *unpack_call(const struct micron_entry *entry, struct layout *layout, struct message *call)
{
    uint8_t *data = (uint8_t *)call->header;
    void *frame = call->header + 1;
    expect(call->size >= sizes_at(entry) + sizes_size(entry), WRONG_SIZE, entry->name);
    memcpy(layout->sizes, data + sizes_at(entry), sizes_size(entry));
    expect(lay_out(entry, layout) && layout->call_size == call->size, WRONG_SIZE, entry->name);
    EACH_BUFFER(i)
    {
        uint64_t size = layout->sizes[i];
        uint8_t *pointer = size == IS_NULL ? NULL : data + layout->offsets[i];
        set_pointer(frame, &entry->buffers[i], pointer);
        expect(!pointer || entry->buffers[i].measure || (size && !pointer[size - 1]), WRONG_SIZE,
               entry->name);
    }
    /* The sizes are the caller's word. The function goes by what its marks say. */
    EACH_BUFFER(i)
    {
        expect(size_of(&entry->buffers[i], frame) == layout->sizes[i], WRONG_SIZE, entry->name);
    }
    return memset(frame, 0, entry->result_size);
}

void turn_into_answer(const struct micron_entry *entry, const struct layout *layout,
                      struct message *call)
{
    uint8_t *frame = (uint8_t *)(call->header + 1);
    memset(frame + entry->result_size, 0, entry->frame_size - entry->result_size);
    call->header->kind = ANSWER;
    call->header->size = layout->answer_size;
}
