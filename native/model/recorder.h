/* The recorder's state. targets/model/recorder.py mirrors these types. */
#ifndef PUDICA_RECORDER_H
#define PUDICA_RECORDER_H

#include "write_set.h"

/* A trace entry is a kind and the low bits of an address. */
#define KIND_SHIFT 30
#define ADDRESS_MASK ((1u << KIND_SHIFT) - 1)
enum kind { INSTRUCTION, READ, WRITE };

#define WORD_REGISTERS 18 /* the general registers, the flags and MXCSR */
#define REGISTERS (WORD_REGISTERS + 16)
#define REGISTER_WORDS (WORD_REGISTERS + 2 * 16)
#define WIDE_WORDS (16 * 8) /* of ZMM16-31, whose addresses follow those of the others */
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
    const void *wide_registers; /* ZMM16-31 of the CPU outside transactions */
    uint64_t wide_seen[WIDE_WORDS];
    uint64_t product_stride, multiplications; /* since the last that was sampled */
    uint64_t product_register, product_count, products[MAX_PRODUCTS];
};

/* Counts one multiplication, and returns whether its product goes into the sample. */
static inline int is_sampled(struct recorder *r)
{
    if (++r->multiplications < r->product_stride)
        return 0;
    r->multiplications = 0;
    return r->product_count < MAX_PRODUCTS;
}

static inline uint32_t trace_entry(enum kind kind, uint64_t address)
{
    return (uint32_t)kind << KIND_SHIFT | (address & ADDRESS_MASK);
}

/* Past a capacity only the count goes on, which tells the reader. */
static inline void trace(struct recorder *r, enum kind kind, uint64_t address)
{
    if (r->trace_size < r->trace_capacity)
        r->trace[r->trace_size] = trace_entry(kind, address);
    r->trace_size++;
}

/* Outside a transaction: takes note of what the last instruction did, and begins the next. */
void begin_visible(void *engine, struct recorder *r, uint64_t address);

#endif
