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
    if (++r->multiplications % PRODUCT_STRIDE == 0 && r->product_count < MAX_PRODUCTS) {
        const unsigned lane = r->product_count % LANES;
        r->products[r->product_count++] = high_half(a->lane[lane], b->lane[lane]);
    }
}

/* Returns the instruction that faulted, or the batch's end. */
static const struct evex_instruction *execute(struct interpreter *in, const struct batch *batch)
{
    vector *const registers = in->registers, spare;
    for (const struct evex_instruction *i = batch->first; i < batch->end; i++) {
        const vector *second = &registers[i->second];
        if (i->size) {
            const uint64_t address = address_in(batch, i);
            if (i->operation == VMOVDQA64_STORE) {
                if (!store(in, batch->engine, address, &registers[i->target]))
                    return i;
                continue;
            }
            if (i->operation == VMOVDQA64 && address % sizeof(vector))
                return i;
            if (!(second = load(in, address, i->size, &spare)))
                return i;
        }
        if (i->operation == VPMADD52HUQ && in->hidden)
            sample_product(in->hidden, &registers[i->first], second);
        compute(i->operation, &registers[i->target], &registers[i->first], second, i->immediate);
    }
    return batch->end;
}

/* Adds the instructions that have begun, up to `end`, to the trace of a transaction. */
static void record(struct recorder *r, const struct batch *batch,
                   const struct evex_instruction *end)
{
    uint64_t address = batch->address;
    for (const struct evex_instruction *i = batch->first; i < end; address += i++->length) {
        trace(r, INSTRUCTION, r->instruction = address);
        if (i->operation == VMOVDQA64_STORE)
            for (unsigned part = 0; part < i->size; part += TRACED_STORE)
                trace(r, WRITE, address_in(batch, i) + part);
        else if (i->size)
            trace(r, READ, address_in(batch, i));
    }
    r->time += (uint64_t)(end - batch->first);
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

/* Runs up to another kind of instruction or to the next page, and moves `address` there. */
static enum stop interpret(struct interpreter *in, void *engine, uint64_t *address)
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

/* UC_HOOK_INSN_INVALID. Unicorn goes on if RIP is written, and otherwise stops without an error. */
EXPORT bool pudica_interpret(void *engine, struct interpreter *in)
{
    uint64_t address;
    in->read_register(engine, in->register_ids[BASE_RIP], &address);
    in->stop = interpret(in, engine, &address);
    if (!in->stop)
        in->write_register(engine, in->register_ids[BASE_RIP], &address);
    return true;
}
