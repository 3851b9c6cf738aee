/*
 * Runs the instructions of evex.h when Unicorn finds one invalid. None of Unicorn's hooks sees
 * them, so this also checks rights, keeps the deadline, and tells the recorder and the observers.
 *
 * It hands back at the end of each page, so Unicorn's hooks on blocks do see every page of code.
 * No such instruction changes a general register, so all addresses are known when a run begins.
 */
#include "interpreter.h"

#define INSTRUCTIONS_IN_A_BLOCK 16 /* for the limit on a transaction's time */
#define TRACED_STORE 16            /* bytes, as for SSE: that is how a word's writer is looked up */

/* A part of a run, and the values of its bases. */
struct batch {
    void *engine;
    const struct evex_instruction *first, *end;
    uint64_t address, bases[BASES];
};

INLINE uint64_t address_in(const struct batch *batch, const struct evex_instruction *i)
{
    return batch->bases[i->base] + (uint64_t)i->displacement;
}

static void tell(const struct observers *observers, void *engine, int type, uint64_t address,
                 int size)
{
    for (size_t i = 0; i < observers->count; i++)
        observers->each[i].hook(engine, type, address, size, 0, observers->each[i].state);
}

static bool store(struct interpreter *in, void *engine, uint64_t address, const vector *value)
{
    if (address % sizeof *value)
        return false;
    tell(&in->writers, engine, UC_MEM_WRITE, address, sizeof *value);
    if (in->hidden)
        add_write(in->hidden->written, address, sizeof *value);
    vector *place = (vector *)locate(in, UC_MEM_WRITE, address, sizeof *value);
    if (place)
        *place = *value;
    return place;
}

/* Returns the operand, which may be a copy in `spare`, or NULL for a fault. */
INLINE const vector *load(struct interpreter *in, uint64_t address, unsigned size, vector *spare)
{
    const struct page *page = &in->pages[0].slots[address / PAGE % PAGE_SLOTS];
    if (__builtin_expect(page->last_address == ((address + size - 1) | (PAGE - 1)), 1))
        return (const vector *)(page->content + address % PAGE);
    return gather(in, UC_MEM_READ, address, size, spare) ? spare : NULL;
}

/* One lane of every so many products, as the recorder takes of MUL. The lanes take turns. */
INLINE void sample_product(struct recorder *r, const vector *a, const vector *b)
{
    if (is_sampled(r)) {
        const unsigned lane = r->product_count % LANES;
        r->products[r->product_count++] = high_half(a->lane[lane], b->lane[lane]);
    }
}

/* Returns false for a fault. The first two arguments are constants, so most of this folds away. */
INLINE bool step(const enum evex_operation operation, const bool uses_memory,
                 struct interpreter *in, const struct batch *batch,
                 const struct evex_instruction *i)
{
    vector *const registers = in->registers, spare;
    const vector *first = &registers[i->first], *second = &registers[i->second];
    if (uses_memory) {
        const uint64_t address = address_in(batch, i);
        if (operation == VMOVDQA64_STORE)
            return store(in, batch->engine, address, &registers[i->target]);
        if (operation == VMOVDQA64 && address % sizeof(vector))
            return false;
        if (!(second = load(in, address, operation == VBROADCASTI32X4 ? 16 : 64, &spare)))
            return false;
    }
    if (operation == VPMADD52HUQ && in->hidden)
        sample_product(in->hidden, first, second);
    compute(operation, &registers[i->target], first, second, i->immediate);
    return true;
}

// clang-format off
#define EACH_OPERATION(DO) \
    DO(VPMADD52LUQ) DO(VPMADD52HUQ) DO(VPANDQ) DO(VPADDQ) DO(VPXORQ) DO(VALIGNQ) DO(VSHUFI64X2) \
    DO(VPSRLVQ) DO(VBROADCASTI32X4) DO(VMOVDQA64) DO(VMOVDQA64_STORE)
// clang-format on
#define CASE(operation, uses_memory)                                                               \
    case 2 * operation + uses_memory:                                                              \
        if (!step(operation, uses_memory, in, batch, i))                                           \
            return i;                                                                              \
        continue;
#define CASES(operation) CASE(operation, false) CASE(operation, true)

/* Returns the instruction that faulted, or the batch's end. */

static const struct evex_instruction *execute(struct interpreter *in, const struct batch *batch)
{
    const struct evex_instruction *const end = batch->end;
    for (const struct evex_instruction *i = batch->first; i < end; i++) {
        switch (2 * i->operation + (i->size != 0)) {
            EACH_OPERATION(CASES)
        default: __builtin_unreachable();
        }
    }
    return end;
}

/* Adds the instructions that have begun, up to `end`, to the trace of a transaction. */
static void record(struct recorder *r, const struct batch *batch,
                   const struct evex_instruction *end)
{
    enum { MOST_ENTRIES = 1 + sizeof(vector) / TRACED_STORE };
    const uint64_t count = (uint64_t)(end - batch->first);
    if (!count)
        return;
    uint32_t overflow[LONGEST_RUN * MOST_ENTRIES];
    const bool fits = r->trace_size + MOST_ENTRIES * count <= r->trace_capacity;
    uint32_t *const start = fits ? r->trace + r->trace_size : overflow, *next = start;
    uint64_t address = batch->address;
    for (const struct evex_instruction *i = batch->first; i < end; address += i++->length) {
        const uint64_t operand = address_in(batch, i);
        *next++ = trace_entry(INSTRUCTION, address);
        if (i->operation == VMOVDQA64_STORE) {
            for (unsigned part = 0; part < sizeof(vector); part += TRACED_STORE)
                *next++ = trace_entry(WRITE, operand + part);
        } else { /* with no branch, which would be hard to predict */
            *next = trace_entry(READ, operand);
            next += i->size != 0;
        }
    }
    if (fits)
        r->trace_size += (uint64_t)(next - start);
    else
        for (const uint32_t *entry = start; entry < next; entry++)
            trace(r, *entry >> KIND_SHIFT, *entry);
    r->instruction = address - end[-1].length;
    r->time += count;
}

/* Tells those who must know before an instruction runs. */
static void announce(struct interpreter *in, const struct batch *batch)
{
    const struct evex_instruction *i = batch->first;
    if (in->visible)
        begin_visible(batch->engine, in->visible, batch->address);
    if (i->size && i->operation != VMOVDQA64_STORE)
        tell(&in->readers, batch->engine, UC_MEM_READ, address_in(batch, i), i->size);
}

static enum stop stop_at(struct interpreter *in, const struct batch *batch,
                         const struct evex_instruction *at, enum stop why)
{
    in->stopped_at = batch->address;
    for (const struct evex_instruction *i = batch->first; i < at; i++)
        in->stopped_at += i->length;
    return why;
}

static enum stop perform_batch(struct interpreter *in, struct batch *batch)
{
    struct recorder *r = in->hidden;
    const bool expires = r && r->deadline - r->time < (uint64_t)(batch->end - batch->first);
    if (expires)
        batch->end = batch->first + (r->deadline - r->time);
    const struct evex_instruction *reached = execute(in, batch);
    const bool faulted = reached < batch->end;
    in->executed += (uint64_t)(reached - batch->first);
    if (r)
        record(r, batch, reached + faulted);
    if (faulted)
        return stop_at(in, batch, reached, FAULTED);
    if (expires) {
        r->expired = 1;
        return stop_at(in, batch, reached, EXPIRED);
    }
    return RUNNING;
}

static enum stop perform(struct interpreter *in, void *engine, const struct run *run)
{
    const struct evex_instruction *end = run->instructions + run->count;
    struct batch batch = {engine, run->instructions, end, run->address, {0}};
    batch.bases[BASE_RIP] = run->address;
    for (unsigned bases = run->bases; bases; bases &= bases - 1) {
        const int base = __builtin_ctz(bases);
        in->read_register(engine, in->register_ids[base], &batch.bases[base]);
    }
    /* Unicorn stops at the block that takes the last. */
    const uint64_t blocks = run->count / INSTRUCTIONS_IN_A_BLOCK;
    *in->blocks_left -= blocks < *in->blocks_left ? blocks : *in->blocks_left;
    if (!in->visible && !in->readers.count)
        return perform_batch(in, &batch);
    enum stop stop = RUNNING;
    for (; !stop && batch.first < end; batch.address += batch.first++->length) {
        batch.end = batch.first + 1;
        announce(in, &batch);
        stop = perform_batch(in, &batch);
    }
    return stop;
}

/* Runs an instruction whose last bytes are on the next page, and moves `address` past it. */
static enum stop perform_straddling(struct interpreter *in, void *engine, uint64_t *address)
{
    union {
        struct run run;
        uint8_t room[sizeof(struct run) + sizeof(struct evex_instruction)];
    } one = {.run.address = in->stopped_at = *address};
    uint8_t code[EVEX_LONGEST];
    if (!gather(in, UC_MEM_FETCH, *address, sizeof code, code))
        return FAULTED;
    if (extend_run(&one.run, code, sizeof code) != EVEX_KNOWN)
        return REFUSED;
    *address += one.run.size;
    return perform(in, engine, &one.run);
}

enum stop interpret(struct interpreter *in, void *engine, uint64_t *address)
{
    const size_t room = PAGE - *address % PAGE;
    const uint8_t *code = locate(in, UC_MEM_FETCH, in->stopped_at = *address, 1);
    if (!code)
        return FAULTED;
    const struct run *run = run_at(in, *address, code, room);
    const enum stop stop = perform(in, engine, run);
    const size_t left = room - run->size;
    struct evex_instruction next;
    *address += run->size;
    if (!stop && left && left < EVEX_LONGEST &&
        pudica_evex_decode(code + run->size, left, &next) == EVEX_CUT_SHORT)
        return perform_straddling(in, engine, address);
    return run->count ? stop : REFUSED;
}

/* UC_HOOK_INSN_INVALID. If it returns false, Unicorn stops, and `in->stop` has the true reason. */
EXPORT bool pudica_interpret(void *engine, struct interpreter *in)
{
    uint64_t address;
    in->read_register(engine, in->register_ids[BASE_RIP], &address);
    in->stop = interpret(in, engine, &address);
    if (!in->stop)
        in->write_register(engine, in->register_ids[BASE_RIP], &address);
    return !in->stop;
}
