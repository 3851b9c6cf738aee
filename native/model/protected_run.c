/* Runs instructions against the protected processor's cache: by the shortcut, or else on Unicorn.
 */
#include "protected_cache.h"
#include "shortcut_machine.h"

/* HLT starts the processor's own instructions. Python runs those, and SYSCALL and UD2. */
static bool must_stop(const struct cache *c, uint64_t address)
{
    const uint8_t *code = c->view + (address - c->base);
    return c->is_halted || c->instructions >= c->deadline || code[0] == 0xf4 ||
           (code[0] == 0x0f && (code[1] == 0x05 || code[1] == 0x0b));
}

/* `latest` is the line of the instruction before, if nothing has happened to the cache since. */
INLINE void fetch(struct cache *c, uint64_t address, uint64_t size, uint64_t latest)
{
    c->is_plain = c->view[address - c->base] == PLAIN_PREFIX;
    if (address / LINE != latest || (address + size - 1) / LINE != latest)
        pudica_cache_use(c, CODE, address, size, 0);
    if (c->step_length && c->instructions >= c->next_step) {
        c->next_step = c->instructions + c->step_length;
        serve(c, STEP, 0);
    }
    c->instructions += !c->is_halted;
}

/* Returns the instruction, or NULL for one that Unicorn must run, or fault at. */
INLINE const struct decoded *decoded_at(struct cache *c, uint64_t address)
{
    const struct shortcut *s = c->shortcut;
    if (action_at(s, address) == UNDECODED)
        serve(c, DECODE, address);
    return action_at(s, address) > EVEX ? &s->code[address - s->start] : NULL;
}

WITH_AES static uint64_t run(struct cache *c, struct machine *m, uint64_t address)
{
    const uint64_t text_size = c->shortcut->size, data_size = c->size - PAGE - text_size;
    uint64_t line = 0, events = 0;
    for (const struct decoded *i; (i = decoded_at(c, address)) && !must_stop(c, address);) {
        const uint64_t at = i->displacement + m->r[i->base] + m->r[i->index] * i->scale;
        const bool writes = i->access & WRITES;
        const uint64_t first = writes ? text_size : 0, room = text_size + data_size - first;
        if (i->access && at - c->base - first > room - i->size)
            break;
        fetch(c, address, i->length, events == c->events ? line : 0);
        line = (address + i->length - 1) / LINE, events = c->events;
        if (i->access)
            pudica_cache_use(c, DATA, at, i->size, writes);
        if (c->is_halted)
            break;
        uint8_t *bytes = i->access ? c->view + (at - c->base) : NULL;
        if (i->access & READS)
            load_operand(m, bytes, i->size);
        address += i->length;
        m->r[IMMEDIATE] = i->immediate;
        act(m, i, &address, NULL);
        if (writes)
            store_operand(m, bytes, i->size);
    }
    return address;
}

/* Returns false if it ran nothing; otherwise it has moved RIP. */
static bool take_own_shortcut(void *engine, struct cache *c, uint64_t address)
{
    const struct shortcut *s = c->shortcut;
    if (!s || !decoded_at(c, address))
        return false;
    struct machine m;
    const uint64_t before = c->instructions, flags = take_registers(&m, engine, s);
    address = run(c, &m, address);
    if (c->is_halted || c->instructions == before)
        return c->is_halted;
    give_registers(&m, engine, s, flags);
    s->interpreter->write_register(engine, s->interpreter->register_ids[BASE_RIP], &address);
    return true;
}

/* UC_HOOK_CODE */
EXPORT void pudica_cache_fetch(void *engine, uint64_t address, uint32_t size, struct cache *c)
{
    if (must_stop(c, address))
        c->stop(engine);
    else if (!take_own_shortcut(engine, c, address))
        fetch(c, address, size <= 15 ? size : 1, 0);
}

/* UC_HOOK_MEM_READ and UC_HOOK_MEM_WRITE */
EXPORT void pudica_cache_access(void *engine, int type, uint64_t address, int size, int64_t value,
                                struct cache *c)
{
    (void)engine, (void)value;
    pudica_cache_use(c, DATA, address, (uint64_t)size, type == UC_MEM_WRITE);
}
