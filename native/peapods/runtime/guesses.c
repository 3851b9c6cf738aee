#include "guesses.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "../../service/service.h"
#include "allowance.h"
#include "pointers.h"
#include "probe.h"
#include "stack.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define NEAR (64 * KIB) /* more than a transaction can write in one piece */
#define FRAME_POINTERS 64
#define PAGES_PER_QUERY 1024
#define PAGES_PER_CHECK 16 /* of the allowance */

enum method {
    FROM_FRAME,         /* the pages after each pointer that the region's locals lead to */
    FROM_GLOBALS,       /* also the globals' own pages, and those that they lead to */
    RESIDENT_ANONYMOUS, /* all that the process has in memory or swap */
    RESIDENT_FILES,     /* all of its mapped files that is in memory */
};

static const struct guess {
    enum method method;
    size_t reach;     /* from each pointer */
    size_t allowance; /* of memory */
    bool only_reads;
    /* Even a read can fill a hole in a file, and a write has the page written back. */
    bool uses_shared;
} guesses[] = {
    {FROM_FRAME, .reach = PAGE, .allowance = MIB},
    {FROM_GLOBALS, .reach = PAGE, .allowance = MIB},
    {FROM_FRAME, .reach = NEAR, .allowance = 2 * MIB},
    {RESIDENT_ANONYMOUS, .allowance = 2 * MIB},
    {FROM_GLOBALS, .reach = NEAR, .allowance = 2 * MIB},
    {FROM_FRAME, .reach = PAGE, .allowance = MIB, .uses_shared = true},
    {RESIDENT_FILES, .allowance = 2 * MIB, .only_reads = true},
    {FROM_GLOBALS, .reach = MIB, .allowance = 4 * MIB},
    {FROM_FRAME, .reach = 4 * MIB, .allowance = 4 * MIB},
    {FROM_GLOBALS, .reach = 4 * MIB, .allowance = 4 * MIB},
    {FROM_GLOBALS, .reach = 16 * MIB, .allowance = 12 * MIB},
    /* Again, for what has come back from swap meanwhile. */
    {RESIDENT_ANONYMOUS, .allowance = 2 * MIB},
    {FROM_FRAME, .reach = NEAR, .allowance = MIB, .uses_shared = true},
    {FROM_GLOBALS, .reach = 1024 * MIB, .allowance = 16 * MIB, .only_reads = true},
    {FROM_GLOBALS, .reach = NEAR, .allowance = 2 * MIB, .uses_shared = true},
};

struct attempt {
    const struct guess *guess;
    struct mappings mappings;
    struct allowance allowance;
};

static uintptr_t lesser(uintptr_t a, uintptr_t b)
{
    return a < b ? a : b;
}

static void touch_range(struct attempt *attempt, const struct mapping *mapping, uintptr_t start,
                        uintptr_t end)
{
    bool writes = mapping->is_writable && !attempt->guess->only_reads;
    /* Such a read finds a page that the process has already, or the zero page. */
    bool reading_is_free = !mapping->is_file;
    size_t count = 0;
    for (uintptr_t page = start & -PAGE; page < end; page += PAGE) {
        if ((writes || !reading_is_free) && count++ % PAGES_PER_CHECK == 0 &&
            allowance_is_spent(&attempt->allowance))
            writes = false;
        if (writes)
            probe_write(page);
        else if (reading_is_free || !attempt->allowance.is_spent)
            probe_read(page);
        else
            return;
    }
}

/* In each mapping that the range crosses. */
static void touch_guessed(struct attempt *attempt, uintptr_t start, uintptr_t end)
{
    const struct mappings *all = &attempt->mappings;
    for (const struct mapping *m = all->list; m < all->list + all->count && m->start < end; m++) {
        bool is_spared = m->is_shared && m->is_writable && !attempt->guess->uses_shared;
        if (m->end > start && !is_spared)
            touch_range(attempt, m, start > m->start ? start : m->start, lesser(end, m->end));
    }
}

static void touch_after(struct attempt *attempt, const uintptr_t *pointers, size_t first,
                        size_t end)
{
    size_t reach = attempt->guess->reach;
    for (size_t i = first; i < end; i++) {
        uintptr_t start = pointers[i];
        uintptr_t stop = lesser(start + reach, mappings_find(&attempt->mappings, start)->end);
        /* Many pointers lead into one heap. */
        for (size_t earlier = 0; earlier < i; earlier++) {
            const struct mapping *home = mappings_find(&attempt->mappings, pointers[earlier]);
            uintptr_t done = lesser(pointers[earlier] + reach, home->end);
            if (pointers[earlier] <= start && start < done)
                start = done;
        }
        if (start < stop)
            touch_guessed(attempt, start, stop);
    }
}

/* Large arrays lie between them, and the regions' stack near the end. */
static void ends_of_globals(const struct roots *roots, size_t size, uintptr_t *head_end,
                            uintptr_t *tail_start)
{
    *head_end = lesser(roots->globals_start + size, roots->globals_end);
    *tail_start =
        roots->globals_end - lesser(size + sizeof peapods_stack, roots->globals_end - *head_end);
}

static void follow_pointers(struct attempt *attempt, const struct roots *roots)
{
    static struct pointers pointers; /* a thread's stack may be small */
    pointers_init(&pointers, &attempt->mappings);
    for (size_t i = 0; roots->region && i < roots->region->slot_count; i++) {
        const struct peapods_slot *slot = &roots->region->slots[i];
        uintptr_t local = (uintptr_t)roots->frame[i];
        if (slot->kind == PEAPODS_SHARED || slot->kind == PEAPODS_COPIED)
            pointers_scan(&pointers, local, local + lesser(slot->size, PAGE), FRAME_POINTERS);
    }
    pointers_follow(&pointers, FRAME_POINTERS);
    size_t from_frame = pointers.count;
    touch_after(attempt, pointers.found, 0, from_frame);

    if (attempt->guess->method == FROM_GLOBALS) {
        uintptr_t head_end, tail_start;
        ends_of_globals(roots, NEAR, &head_end, &tail_start);
        pointers_scan(&pointers, roots->globals_start, head_end, MAX_POINTERS);
        pointers_scan(&pointers, tail_start, roots->globals_end, MAX_POINTERS);
        pointers_follow(&pointers, MAX_POINTERS);
        ends_of_globals(roots, attempt->guess->reach + NEAR, &head_end, &tail_start);
        touch_guessed(attempt, tail_start, roots->globals_end);
        touch_guessed(attempt, roots->globals_start, head_end);
        touch_after(attempt, pointers.found, from_frame, pointers.count);
    }
    fill_bytes(&pointers, 0, sizeof pointers);
}

/* By mincore, as a process that is not dumpable may not open its own pagemap. */
static void touch_resident(struct attempt *attempt, const struct mapping *mapping)
{
    unsigned char resident[PAGES_PER_QUERY];
    for (uintptr_t start = mapping->start; start < mapping->end; start += sizeof resident * PAGE) {
        size_t pages = lesser(sizeof resident, (mapping->end - start) / PAGE);
        if (!mapping->is_file)
            madvise((void *)start, pages * PAGE, MADV_WILLNEED); /* only what is in swap */
        else if (attempt->allowance.is_spent)
            return;
        if (mincore((void *)start, pages * PAGE, resident))
            continue;
        for (size_t first = 0, end; first < pages; first = end + 1) {
            for (end = first; end < pages && resident[end] & 1;)
                end++;
            touch_range(attempt, mapping, start + first * PAGE, start + end * PAGE);
        }
    }
}

void guess_pages(size_t number, const struct roots *roots)
{
    if (number >= sizeof guesses / sizeof *guesses)
        return;
    struct attempt attempt = {.guess = &guesses[number], .mappings = mappings_read()};
    if (!attempt.mappings.list)
        return;
    enum method method = attempt.guess->method;
    attempt.allowance = allowance_open(attempt.guess->allowance);
    if (method == FROM_FRAME || method == FROM_GLOBALS)
        follow_pointers(&attempt, roots);
    else
        for (size_t i = 0; i < attempt.mappings.count; i++)
            if (attempt.mappings.list[i].is_file == (method == RESIDENT_FILES))
                touch_resident(&attempt, &attempt.mappings.list[i]);
    allowance_close(&attempt.allowance);
    free(attempt.mappings.list);
}
