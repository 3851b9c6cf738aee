/* The shortcut's loop: memory, the trace, and the way from Unicorn and back. */
#include "shortcut_machine.h"

EXPORT int pudica_shortcut_works(void)
{
    return __builtin_cpu_supports("aes") && __builtin_cpu_supports("ssse3");
}

/* Returns the bytes, or NULL if they would fault or span two pages. */
INLINE uint8_t *reach(struct interpreter *in, int type, uint64_t address, unsigned size)
{
    const struct page *page = &in->pages[type - UC_MEM_READ].slots[address / PAGE % PAGE_SLOTS];
    if (__builtin_expect(page->last_address == ((address + size - 1) | (PAGE - 1)), 1))
        return page->content + address % PAGE;
    return address % PAGE + size > PAGE ? NULL : locate(in, type, address, size);
}

INLINE void observe(const struct observers *observers, void *engine, int type, uint64_t address,
                    int size)
{
    for (size_t i = 0; i < observers->count; i++)
        observers->each[i].hook(engine, type, address, size, 0, observers->each[i].state);
}

INLINE uint32_t entry(enum kind kind, uint64_t address)
{
    return (uint32_t)kind << KIND_SHIFT | (address & ADDRESS_MASK);
}

/* How many instructions can run before the countdown ends, or the trace could be full. */
static uint64_t allowance(const struct recorder *r)
{
    if (!r)
        return UINT64_MAX;
    const uint64_t room = r->trace_size < r->trace_capacity ? r->trace_capacity - r->trace_size : 0;
    return room / 2 < r->deadline - r->time ? room / 2 : r->deadline - r->time;
}

/* Moves `rip` on to the first instruction that it leaves to Unicorn. Returns how many it ran. */
WITH_AES INLINE uint64_t run(void *engine, const struct shortcut *s, struct machine *m,
                             uint64_t *rip, struct recorder *r)
{
    struct interpreter *const in = s->interpreter;
    const uint64_t allowed = allowance(r);
    uint32_t *traced = r ? r->trace + r->trace_size : NULL;
    uint64_t address = *rip, last = 0, count = 0, page = ~address;
    const struct decoded *code = NULL; /* of that page */

    for (; count < allowed; count++) {
        if (__builtin_expect(address - page >= PAGE || !code, 0)) {
            page = address - address % PAGE;
            if (page - s->start >= s->size || !reach(in, UC_MEM_FETCH, address, 1))
                break;
            code = s->code + (page - s->start);
        }
        const struct decoded *i = &code[address - page];
        if (i->action <= EVEX)
            break;
        if (address - page + i->length > PAGE && !reach(in, UC_MEM_FETCH, page + PAGE, 1))
            break;
        uint8_t *bytes = NULL;
        if (r)
            *traced = entry(INSTRUCTION, address);
        if (i->access) {
            const uint64_t at = i->displacement + m->r[i->base] + m->r[i->index] * i->scale;
            const bool writes = i->access & WRITES;
            if (!(bytes = reach(in, writes ? UC_MEM_WRITE : UC_MEM_READ, at, i->size)))
                break;
            if (i->access & READS) {
                observe(&in->readers, engine, UC_MEM_READ, at, i->size);
                load_operand(m, bytes, i->size);
            }
            if (r)
                *++traced = entry(writes ? WRITE : READ, at);
            if (r && writes)
                add_write(r->written, at, i->size);
            if (writes)
                observe(&in->writers, engine, UC_MEM_WRITE, at, i->size);
            else
                bytes = NULL;
        }
        if (r)
            traced++;
        last = address;
        address += i->length;
        m->r[IMMEDIATE] = i->immediate;
        const bool ends_block = act(m, i, &address, r);
        if (bytes)
            store_operand(m, bytes, i->size);
        /* Unicorn stops at the block that takes the last. */
        if (ends_block && --*in->blocks_left <= 1) {
            count++;
            break;
        }
    }
    if (r && count) {
        r->trace_size = (uint64_t)(traced - r->trace);
        r->time += count, r->instruction = last;
    }
    *rip = address;
    return count;
}

static int read_own_register(void *machine, int id, void *value)
{
    const struct machine *m = machine;
    size_t number = 0;
    while (m->ids[number] != id)
        number++;
    memcpy(value, &m->r[number], sizeof m->r[number]);
    return 0;
}

/* The interpreter gets the machine for an engine. No observer of memory makes use of that. */
static void run_evex(struct interpreter *in, struct machine *m, uint64_t *rip)
{
    __typeof__(in->read_register) unicorns = in->read_register;
    in->read_register = read_own_register;
    in->stop = interpret(in, m, rip);
    in->read_register = unicorns;
}

WITH_AES bool take_shortcut(void *engine, struct shortcut *s, uint64_t address)
{
    struct interpreter *in = s->interpreter;
    struct recorder *r = in->hidden;
    /* The recorder has yet to take a product from Unicorn's registers. */
    if ((r && r->product_register) || *in->blocks_left <= 1)
        return false;
    struct machine m;
    uint64_t rip = address, flags = take_registers(&m, engine, s);

    bool has_run = false;
    while (!in->stop && *in->blocks_left > 1) {
        const uint64_t count = r ? run(engine, s, &m, &rip, r) : run(engine, s, &m, &rip, NULL);
        s->executed += count, has_run |= count > 0;
        if (action_at(s, rip) != EVEX)
            break;
        run_evex(in, &m, &rip);
        has_run = true;
    }
    if (!has_run)
        return false;
    give_registers(&m, engine, s, flags);
    /* Alone: after a batch, Unicorn would put RIP back to the start of the block. */
    if (in->stop)
        s->stop(engine);
    else
        in->write_register(engine, in->register_ids[BASE_RIP], &rip);
    return true;
}
