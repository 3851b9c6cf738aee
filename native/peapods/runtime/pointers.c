/*
 * The memory may hold ciphertext, or a key that is not sealed yet. So a word is loaded only once
 * the kernel has said that its upper half is that of a mapped address.
 */
#include "pointers.h"

#include "probe.h"

/* How much of whatever a pointer leads to is searched for more. */
#define OBJECT_SIZE 256

static void add_upper_half(struct pointers *pointers, uintptr_t address)
{
    uint32_t half = (uint32_t)(address >> 32);
    size_t count = pointers->upper_half_count;
    if (count < MAX_UPPER_HALVES && (count == 0 || pointers->upper_halves[count - 1] != half))
        pointers->upper_halves[pointers->upper_half_count++] = half;
}

void pointers_init(struct pointers *pointers, const struct mappings *mappings)
{
    pointers->mappings = mappings;
    pointers->upper_half_count = pointers->count = pointers->followed = 0;
    /* Of a vast mapping only the first few, which leaves room for the others. */
    const uintptr_t step = (uintptr_t)1 << 32;
    for (const struct mapping *m = mappings->list; m < mappings->list + mappings->count; m++)
        for (uintptr_t at = m->start & -step; at < m->end && at < m->start + 4 * step; at += step)
            add_upper_half(pointers, at);
}

static uintptr_t pointer_at(const struct pointers *pointers, uintptr_t address)
{
    for (size_t i = 0; i < pointers->upper_half_count; i++)
        if (probe_equals(address + sizeof(uint32_t), pointers->upper_halves[i]))
            return probe_load(address);
    return 0;
}

static bool is_known(const struct pointers *pointers, uintptr_t pointer)
{
    for (size_t i = 0; i < pointers->count; i++)
        if (pointers->found[i] == pointer)
            return true;
    return false;
}

void pointers_scan(struct pointers *pointers, uintptr_t start, uintptr_t end, size_t limit)
{
    for (uintptr_t at = start & -sizeof at; at < end && pointers->count < limit; at += sizeof at) {
        /* Reading a hole in a shared file could fill it. */
        const struct mapping *home = mappings_find(pointers->mappings, at);
        if (!home || !home->is_writable || home->is_shared)
            continue;
        uintptr_t pointer = pointer_at(pointers, at);
        if (mappings_find(pointers->mappings, pointer) && !is_known(pointers, pointer))
            pointers->found[pointers->count++] = pointer;
    }
}

void pointers_follow(struct pointers *pointers, size_t limit)
{
    while (pointers->followed < pointers->count && pointers->count < limit) {
        uintptr_t object = pointers->found[pointers->followed++];
        pointers_scan(pointers, object, object + OBJECT_SIZE, limit);
    }
}
