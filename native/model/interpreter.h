/*
 * The interpreter that runs the instructions of evex.h beside Unicorn, which has no AVX-512.
 * targets/model/interpreter.py mirrors its state, up to `pages`.
 */
#ifndef PUDICA_INTERPRETER_H
#define PUDICA_INTERPRETER_H

#include <stdbool.h>

#include "evex_lanes.h"
#include "hooks.h"
#include "recorder.h"

#define MAX_OBSERVERS 8
#define PAGE_SLOTS 512
#define LONGEST_RUN (PAGE / EVEX_SHORTEST) /* instructions */
#define RUN_SLOTS 8192
#define RUN_SPACE (8 << 20)

/* A hook of Unicorn's on memory, and its argument. */
struct observers {
    uint64_t count;
    struct {
        void (*hook)(void *engine, int type, uint64_t address, int size, int64_t value, void *);
        void *state;
    } each[MAX_OBSERVERS];
};

/* The pages known to allow one kind of access, open-addressed. */
struct pages {
    uint64_t count;
    struct page {
        uint64_t last_address; /* zero in a free slot */
        uint8_t *content;
    } slots[PAGE_SLOTS];
};

/* Instructions that follow each other within a page, decoded. Their code comes after them. */
struct run {
    uint64_t address;
    uint32_t count, size, bases; /* a bit for each general register in an address */
    struct evex_instruction instructions[];
};

enum stop { RUNNING, FAULTED, EXPIRED, REFUSED };

struct interpreter {
    vector registers[EVEX_REGISTERS];
    int (*read_register)(void *engine, int id, void *value);
    int (*write_register)(void *engine, int id, const void *value);
    /* Returns the content of the page that holds these bytes, or NULL for a fault. */
    uint8_t *(*find_page)(int type, uint64_t address, int size);
    uint64_t is_fleeting; /* set by find_page: the content is good for this one access */
    uint64_t *blocks_left;
    struct recorder *hidden, *visible; /* at most one: inside transactions, or outside */
    struct observers readers, writers;
    uint64_t stop, stopped_at;
    uint64_t executed;
    int register_ids[BASES];

    struct pages pages[3]; /* by type, from UC_MEM_READ */
    uint64_t run_count, space_used;
    struct run *runs[RUN_SLOTS];
    _Alignas(struct run) uint8_t space[RUN_SPACE];
};

/* Runs up to another kind of instruction or to the next page, and moves `address` there. */
enum stop interpret(struct interpreter *in, void *engine, uint64_t *address);

/* Returns the bytes at an address, which must lie within a page, or NULL for a fault. */
uint8_t *locate(struct interpreter *in, int type, uint64_t address, unsigned size);

/* Copies bytes that may span two pages, and returns false for a fault. */
bool gather(struct interpreter *in, int type, uint64_t address, unsigned size, void *out);

/* Returns the instructions from `code` on, which has `size` bytes. There may be none. */
const struct run *run_at(struct interpreter *in, uint64_t address, const uint8_t *code,
                         size_t size);

/* Appends an instruction to a run, whose address is set, unless it cannot be decoded. */
enum evex_decoding extend_run(struct run *run, const uint8_t *code, size_t size);

#endif
