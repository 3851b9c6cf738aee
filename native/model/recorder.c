/*
 * Records a run instruction by instruction: the trace of its branches and addresses, and every
 * change to what an attacker could see. validators/traces/recording.py reads the logs.
 */
#include "recorder.h"
#include "evex.h"
#include "hooks.h"

#include <string.h>

static void update(struct recorder *r, uint64_t address, uint64_t *seen, uint64_t value)
{
    if (r->change_count < r->change_capacity)
        r->changes[r->change_count] =
            (struct change){r->time, r->instruction, address, *seen, value};
    r->change_count++;
    *seen = value;
}

static int is_exempt(const struct recorder *r, uint64_t word)
{
    for (size_t i = 0; i < r->exempt_count; i++)
        if (word >= r->exempt[i].start && word + 8 <= r->exempt[i].end)
            return 1;
    return 0;
}

/* Records whatever has changed in this memory. */
EXPORT void pudica_notice(struct recorder *r, uint64_t start, uint64_t end, int exempting)
{
    for (uint64_t word = start & ~7ull; word < end; word += 8) {
        size_t i = (word - r->mapped.start) / 8;
        if (word >= r->mapped.start && word < r->mapped.end && r->seen[i] != r->memory[i] &&
            !(exempting && is_exempt(r, word)))
            update(r, word, &r->seen[i], r->memory[i]);
    }
}

static void notice_registers(void *engine, struct recorder *r)
{
    uint64_t now[REGISTER_WORDS] = {0};
    void *values[REGISTERS];
    for (size_t i = 0; i < REGISTERS; i++)
        values[i] = &now[i < WORD_REGISTERS ? i : 2 * i - WORD_REGISTERS];
    r->read_registers(engine, r->register_ids, values, REGISTERS);
    for (size_t i = 0; i < REGISTER_WORDS; i++)
        if (now[i] != r->registers[i])
            update(r, 8 * i, &r->registers[i], now[i]);
    const uint64_t *wide = r->wide_registers;
    if (memcmp(wide, r->wide_seen, sizeof r->wide_seen))
        for (size_t i = 0; i < WIDE_WORDS; i++)
            if (wide[i] != r->wide_seen[i])
                update(r, 8 * (REGISTER_WORDS + i), &r->wide_seen[i], wide[i]);
}

static void begin(struct recorder *r, uint64_t address)
{
    r->instruction = address;
    r->time++;
    trace(r, INSTRUCTION, address);
}

/* Unicorn calls its hooks for the first of a run of these. The interpreter records them all. */
static int is_interpreted(const struct recorder *r, uint64_t address)
{
    return ((const uint8_t *)r->memory)[address - r->mapped.start] == EVEX_PREFIX;
}

static uint64_t value_of(void *engine, const struct recorder *r, int id)
{
    uint64_t value = 0;
    if (id)
        r->read_register(engine, id, &value);
    return value;
}

/*
 * UC_HOOK_CODE inside a transaction, where nothing becomes visible. It works the addresses out
 * itself, as Unicorn's memory hooks take longer than all the rest in unrolled code.
 */
EXPORT void pudica_hidden_instruction(void *engine, uint64_t address, uint32_t size,
                                      struct recorder *r)
{
    (void)size;
    if (is_interpreted(r, address))
        return;
    if (r->time == r->deadline) {
        r->expired = 1;
        r->stop(engine);
        return;
    }
    begin(r, address);
    if (r->product_register && r->product_count < MAX_PRODUCTS)
        r->products[r->product_count++] = value_of(engine, r, (int)r->product_register);
    r->product_register = 0;
    const struct operand *operands = r->operands[address - r->mapped.start];
    for (const struct operand *o = operands; o < operands + MAX_OPERANDS && o->size; o++) {
        if (o->use == PRODUCT) {
            r->product_register = is_sampled(r) ? o->base : 0;
            continue;
        }
        uint64_t target = o->displacement + value_of(engine, r, o->segment) +
                          value_of(engine, r, o->base) + value_of(engine, r, o->index) * o->scale;
        trace(r, o->use == IS_WRITTEN ? WRITE : READ, target);
        if (o->use == IS_WRITTEN)
            add_write(r->written, target, o->size);
    }
}

void begin_visible(void *engine, struct recorder *r, uint64_t address)
{
    if (r->change_count <= r->change_capacity) {
        pudica_notice(r, r->unnoticed.start, r->unnoticed.end, 1);
        notice_registers(engine, r);
    }
    r->unnoticed = (struct span){0, 0};
    begin(r, address);
}

/* UC_HOOK_CODE outside. */
EXPORT void pudica_visible_instruction(void *engine, uint64_t address, uint32_t size,
                                       struct recorder *r)
{
    (void)size;
    if (!is_interpreted(r, address))
        begin_visible(engine, r, address);
}

/* UC_HOOK_MEM_READ and UC_HOOK_MEM_WRITE outside. */
EXPORT void pudica_visible_access(void *engine, int type, uint64_t address, int size, int64_t value,
                                  struct recorder *r)
{
    (void)engine, (void)value;
    trace(r, type == UC_MEM_WRITE ? WRITE : READ, address);
    if (type != UC_MEM_WRITE)
        return;
    /* The hook runs before the write, and one instruction may write several times. */
    if (!r->unnoticed.end || address < r->unnoticed.start)
        r->unnoticed.start = address;
    if (address + (uint64_t)size > r->unnoticed.end)
        r->unnoticed.end = address + (uint64_t)size;
}

/* Marks the first byte of each instruction in the trace, among the first `size` of the memory. */
EXPORT void pudica_mark_executed(const uint32_t *entries, uint64_t count, uint8_t *marks,
                                 uint64_t size)
{
    /* Other entries go to one more mark, as a branch would be mispredicted. */
    for (uint64_t i = 0; i < count; i++)
        marks[entries[i] < size ? entries[i] : size] = 1;
}

/* The position of the last write before `position` that starts in this memory, or 0. */
EXPORT uint64_t pudica_last_write(const uint32_t *entries, uint64_t position, uint64_t start,
                                  uint64_t size)
{
    uint32_t lowest = (uint32_t)WRITE << KIND_SHIFT | (start & ADDRESS_MASK);
    while (position && entries[--position] - lowest >= size) {
    }
    return position;
}
