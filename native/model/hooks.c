/*
 * The model's hooks that fire too often for Python. targets/model/hooks.py mirrors these types.
 * Unicorn's functions arrive as pointers, so nothing here links against it.
 */
#include "hooks.h"
#include "shortcut.h"
#include "write_set.h"

#define SET_LOG 16

/* An open-addressed set of non-zero numbers. */
struct set {
    uint64_t count, slots[1 << SET_LOG];
};

static uint64_t *slot_for(struct set *set, uint64_t value)
{
    size_t i = value * 0x9e3779b97f4a7c15u >> (64 - SET_LOG);
    while (set->slots[i] && set->slots[i] != value)
        i = (i + 1) % (1 << SET_LOG);
    return &set->slots[i];
}

/* Returns 0 when the set is full. */
EXPORT int pudica_set_add(struct set *set, uint64_t value)
{
    uint64_t *slot = slot_for(set, value);
    if (!*slot) {
        if (set->count >= (1 << SET_LOG) / 2)
            return 0;
        *slot = value;
        set->count++;
    }
    return 1;
}

struct gate {
    int (*stop)(void *engine);
    uint64_t blocks_left;
    uint64_t unknown_size;     /* non-zero after a stop at a block that is not in `vetted` */
    struct shortcut *shortcut; /* if the CPU has one */
    struct set vetted;
};

/* UC_HOOK_BLOCK: lets only vetted code run, and ends a transaction that never would. */
EXPORT void pudica_gate_block(void *engine, uint64_t address, uint32_t size, struct gate *gate)
{
    enum action action = gate->shortcut ? action_at(gate->shortcut, address) : DECLINE;
    if (action > DECLINE && take_shortcut(engine, gate->shortcut, address))
        return;
    if (action == UNDECODED || !*slot_for(&gate->vetted, address)) {
        gate->unknown_size = size ? size : 1;
        gate->stop(engine);
    } else if (gate->blocks_left == 0 || --gate->blocks_left == 0) {
        gate->stop(engine);
    }
}

struct translation {
    uint64_t address;
    int rights;
};

/*
 * UC_HOOK_TLB_FILL: the identity. Unicorn's own grants one kind of access at a time, and so refills
 * whenever reads and writes alternate. The rights of the mapping are still enforced.
 */
EXPORT _Bool pudica_translate(void *engine, uint64_t address, int type, struct translation *out,
                              void *unused)
{
    (void)engine, (void)unused;
    int other_right = type == UC_MEM_FETCH ? UC_PROT_EXEC : UC_PROT_WRITE;
    *out = (struct translation){address, UC_PROT_READ | other_right};
    return 1;
}

/* UC_HOOK_MEM_WRITE */
EXPORT void pudica_note_write(void *engine, int type, uint64_t address, int size, int64_t value,
                              struct write_set *written)
{
    (void)engine, (void)type, (void)value;
    add_write(written, address, (uint64_t)size);
}
