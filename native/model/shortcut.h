/*
 * The shortcut: runs the commonest integer, SSE and AES instructions of a replica's transactions in
 * place of Unicorn, whose hook for each instruction takes twenty times as long as this.
 *
 * It decides nothing. Unicorn gets each instruction that is of another kind, that would fault, or
 * at which a countdown ends; but AVX-512 goes straight to the interpreter.
 * targets/model/shortcut.py mirrors these types.
 */
#ifndef PUDICA_SHORTCUT_H
#define PUDICA_SHORTCUT_H

#include "interpreter.h"

/* clang-format off */
enum action {
    UNDECODED, DECLINE, EVEX,
    NOTHING, MOVE, MOVE_SIGNED, MOVE_IF, SET_IF, ADDRESS, PUSH, POP, SWAP_BYTES,
    ADD, ADD_CARRY, SUBTRACT, SUBTRACT_BORROW, COMPARE, NEGATE, AND, OR, XOR, TEST, NOT,
    DECREMENT, INCREMENT,
    SHIFT_LEFT, SHIFT_RIGHT, SHIFT_SIGNED, MUL, IMUL, MULX, ADCX, ADOX, TRAILING_ZEROS,
    LOWEST_BIT,
    JUMP, JUMP_IF, JUMP_UNLESS_RCX, CALL, RETURN,
    VECTOR_MOVE, VECTOR_AND, VECTOR_OR, VECTOR_XOR, VECTOR_ADD_32, VECTOR_EQUAL_32,
    VECTOR_LOW_HALVES, VECTOR_SHUFFLE, VECTOR_BYTES_LEFT, WORD_TO_VECTOR, VECTOR_TO_WORD,
    AES_ENCRYPT, AES_ENCRYPT_LAST, AES_DECRYPT, AES_DECRYPT_LAST, AES_UNMIX,
};
/* clang-format on */

/* An operand is a register's number, or one of these. */
enum { RAX, RCX, RDX, RSP = 4, GENERAL = 16, MEMORY = GENERAL, IMMEDIATE, ZERO, OPERANDS };
enum { READS = 1, WRITES = 2 };

struct decoded {
    uint64_t immediate; /* or where a branch goes */
    uint64_t displacement;
    uint8_t action, length;
    uint8_t target, source, third; /* `third` may be a condition */
    uint8_t unused_bits;           /* of 64, in the result */
    uint8_t base, index, scale, size, access;
    uint8_t padding[5];
};

enum { FLAGS_ID = GENERAL, VECTOR_IDS, IDS = VECTOR_IDS + 16 };

struct shortcut {
    const struct decoded *code; /* one for each byte */
    uint64_t start, size;
    struct interpreter *interpreter; /* whose pages, recorder and observers it shares */
    int (*stop)(void *engine);
    int (*read_registers)(void *engine, const int *ids, void *const *values, int count);
    int (*write_registers)(void *engine, const int *ids, void *const *values, int count);
    uint64_t executed; /* instructions, in all */
    int ids[IDS];
};

static inline enum action action_at(const struct shortcut *s, uint64_t address)
{
    return address - s->start < s->size ? s->code[address - s->start].action : DECLINE;
}

/* Runs from the start of a block. Returns false if it ran nothing; otherwise it has moved RIP. */
bool take_shortcut(void *engine, struct shortcut *s, uint64_t address);

#endif
