/*
 * Records a run instruction by instruction: the trace of its branches and addresses, and every
 * change to what an attacker could see. targets/model/recorder.py mirrors these types, and
 * validators/traces/recording.py reads what they hold.
 */
#include "write_set.h"

#define EXPORT __attribute__((visibility("default")))
#define UC_MEM_WRITE 17

/* A trace entry is a kind and the low bits of an address. */
#define KIND_SHIFT 30
#define ADDRESS_MASK ((1u << KIND_SHIFT) - 1)
enum kind { INSTRUCTION, READ, WRITE };

#define WORD_REGISTERS 18 /* the general registers, the flags and MXCSR */
#define REGISTERS (WORD_REGISTERS + 16)
#define REGISTER_WORDS (WORD_REGISTERS + 2 * 16)
#define MAX_EXEMPT 32

/* One aligned word changed. Registers are words at addresses from 0. */
struct change {
    uint64_t time, instruction, address, before, after;
};

struct span {
    uint64_t start, end;
};

/*
 * How an instruction forms an address; or for a PRODUCT, the `base` that gets its upper half.
 * Registers are Unicorn's ids, and zero for none.
 */
struct operand {
    uint64_t displacement;
    uint16_t segment, base, index;
    uint8_t scale, size; /* a size of zero ends the list */
    uint64_t use;
};
enum use { IS_READ, IS_WRITTEN, PRODUCT };
#define MAX_OPERANDS 2
#define PRODUCT_STRIDE 17 /* not in step with a loop over limbs */
#define MAX_PRODUCTS 16384

struct recorder {
    int (*stop)(void *engine);
    int (*read_register)(void *engine, int id, void *value);
    int (*read_registers)(void *engine, const int *ids, void *const *values, int count);
    uint64_t time;     /* instructions begun */
    uint64_t deadline; /* the time at which to stop */
    uint64_t expired, instruction;
    uint32_t *trace;
    uint64_t trace_size, trace_capacity;
    struct change *changes;
    uint64_t change_count, change_capacity;
    const struct operand (*operands)[MAX_OPERANDS]; /* for each byte of the memory */
    struct write_set *written;
    const uint64_t *memory;
    uint64_t *seen; /* the memory as the changes so far leave it */
    struct span mapped, unnoticed;
    uint64_t exempt_count;
    struct span exempt[MAX_EXEMPT];
    uint64_t registers[REGISTER_WORDS];
    int register_ids[REGISTERS];
    uint64_t multiplications, product_register, product_count, products[MAX_PRODUCTS];
};

/* Past a capacity only the count goes on, which tells the reader. */
static void trace(struct recorder *r, enum kind kind, uint64_t address)
{
    if (r->trace_size < r->trace_capacity)
        r->trace[r->trace_size] = (uint32_t)kind << KIND_SHIFT | (address & ADDRESS_MASK);
    r->trace_size++;
}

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
}

static void begin(struct recorder *r, uint64_t address)
{
    r->instruction = address;
    r->time++;
    trace(r, INSTRUCTION, address);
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
            r->product_register = ++r->multiplications % PRODUCT_STRIDE ? 0 : o->base;
            continue;
        }
        uint64_t target = o->displacement + value_of(engine, r, o->segment) +
                          value_of(engine, r, o->base) + value_of(engine, r, o->index) * o->scale;
        trace(r, o->use == IS_WRITTEN ? WRITE : READ, target);
        if (o->use == IS_WRITTEN)
            add_write(r->written, target, o->size);
    }
}

/* UC_HOOK_CODE outside: first takes note of what the last instruction did. */
EXPORT void pudica_visible_instruction(void *engine, uint64_t address, uint32_t size,
                                       struct recorder *r)
{
    (void)size;
    if (r->change_count <= r->change_capacity) {
        pudica_notice(r, r->unnoticed.start, r->unnoticed.end, 1);
        notice_registers(engine, r);
    }
    r->unnoticed = (struct span){0, 0};
    begin(r, address);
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

/* The position of the last write before `position` that starts in this memory, or 0. */
EXPORT uint64_t pudica_last_write(const uint32_t *entries, uint64_t position, uint64_t start,
                                  uint64_t size)
{
    uint32_t lowest = (uint32_t)WRITE << KIND_SHIFT | (start & ADDRESS_MASK);
    while (position && entries[--position] - lowest >= size) {
    }
    return position;
}
