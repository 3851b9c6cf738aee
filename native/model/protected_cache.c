/*
 * The cache and the address translation of the protected processor.
 *
 * Unicorn's memory is the cache's data: before each access, Python brings a missing line in from
 * RAM. Python blanks a line that leaves, so nothing can get past RAM unseen.
 */
#include "protected_cache.h"

int serve(struct cache *c, enum event event, uint64_t argument)
{
    c->events++;
    c->fills += event == FILL;
    c->write_backs += event == WRITE_BACK;
    if (!c->is_halted && !c->serve(event, argument)) {
        c->is_halted = 1;
        c->stop(c->engine);
    }
    return !c->is_halted;
}

/* In place of Python, for a cache that has no data and only counts. */
EXPORT int pudica_cache_serve_nothing(int event, uint64_t argument)
{
    (void)event, (void)argument;
    return 1;
}

static void write_back(struct cache *c, struct line *line)
{
    if (line->is_dirty)
        serve(c, WRITE_BACK, (uint64_t)(line - c->lines));
    line->is_dirty = 0;
}

static void evict(struct cache *c, struct line *line)
{
    if (!line->address)
        return;
    write_back(c, line);
    serve(c, DROP, (uint64_t)(line - c->lines));
    for (enum side side = CODE; side <= DATA; side++) {
        uint64_t *l1 = c->l1[side][line->address / LINE % L1_SETS];
        for (int way = 0; way < 2; way++)
            l1[way] = l1[way] == line->address ? 0 : l1[way];
    }
    *line = (struct line){0};
}

/* The first level holds no data here. It only counts. */
static void use_l1(struct cache *c, enum side side, uint64_t address)
{
    uint64_t *l1 = c->l1[side][address / LINE % L1_SETS];
    if (l1[0] == address)
        return;
    c->l1_misses += l1[1] != address;
    l1[1] = l1[0];
    l1[0] = address;
}

/* The line with this virtual address, as the view has room for only one; or else the oldest. */
static struct line *way_for(struct cache *c, uint64_t address)
{
    struct line *set = c->lines + (address / LINE & (c->sets - 1)) * WAYS, *oldest = set;
    for (struct line *line = set; line < set + WAYS; line++) {
        if (line->address == address)
            return line;
        if (line->last_use < oldest->last_use)
            oldest = line;
    }
    return oldest;
}

static void turn_page(struct cache *c, enum side side, uint64_t number)
{
    c->latest_page[side] = number;
    if (c->faults && c->fault_count++ < c->fault_capacity)
        c->faults[c->fault_count - 1] = (uint8_t)number;
    if (side == CODE && c->step_length)
        c->next_step = 0;
}

static void use_line(struct cache *c, enum side side, uint64_t address, int writes)
{
    uint64_t number = (address - c->base) / PAGE;
    if (address - c->base >= c->size) /* Unicorn faults */
        return;
    if (number != c->latest_page[side])
        turn_page(c, side, number);
    if (!c->pages[number].frame && !serve(c, PAGE_FAULT, address & -(uint64_t)PAGE))
        return;

    const struct mapping *page = &c->pages[number];
    int is_secure = c->by_instruction ? side == CODE || !c->is_plain : page->is_private != 0;
    uint64_t physical = page->frame + address % PAGE, owner = is_secure ? c->owner : 0;
    struct line *line = way_for(c, address);
    if (line->address != address || line->physical != physical) {
        evict(c, line);
        *line = (struct line){address, physical, owner, 0, 0};
        if (!serve(c, FILL, (uint64_t)(line - c->lines))) {
            *line = (struct line){0};
            return;
        }
    } else if (line->owner != owner) {
        serve(c, WRONG_OWNER, address);
        return;
    }
    line->is_dirty |= (uint64_t)writes;
    line->last_use = ++c->uses;
    use_l1(c, side, address);
}

EXPORT void pudica_cache_use(struct cache *c, enum side side, uint64_t address, uint64_t size,
                             int writes)
{
    uint64_t first = address & -(uint64_t)LINE, last = (address + size - 1) & -(uint64_t)LINE;
    if (!c->is_halted)
        use_line(c, side, first, writes);
    /* Room for the second line's page may have been made by paging the first one out. */
    for (uint64_t seen = c->events - 1; first != last && seen != c->events && !c->is_halted;) {
        seen = c->events;
        use_line(c, side, last, writes);
        if (seen != c->events)
            use_line(c, side, first, writes);
    }
}

/* All lines of one frame, or of all frames for zero. With `keep`, they only become clean. */
EXPORT void pudica_cache_flush(struct cache *c, uint64_t frame, int keep)
{
    for (struct line *line = c->lines; line < c->lines + c->sets * WAYS; line++)
        if (line->address && (!frame || line->physical - frame < PAGE))
            (keep ? write_back : evict)(c, line);
}
