#include "split.h"

#include "crt.h"

/* A block's first byte says what is derived from it. OCB's own nonce blocks start with zero. */
enum purpose { NAMING_KEY = 0xf1, OPERATION_KEY = 0xf2, BLINDING = 0xf3 };
enum content { STATE = 1, TABLE = 2 };

static block derive(const struct pudica_workspace *w, enum purpose purpose, block label)
{
    label[0] = (label[0] & ~(uint64_t)0xff) | purpose;
    return pudica_aes_encrypt(&w->cipher.encrypt, label);
}

static size_t bound_size(const struct pudica_workspace *w)
{
    return sizeof w->bound - PUDICA_MAX_BYTES + 16 * w->n;
}

/* CBC-MAC. The first block, the key's tag, fixes the length. */
static block name_operation(const struct pudica_workspace *w)
{
    struct pudica_aes aes;
    block mac = {0};
    pudica_aes_init(&aes, derive(w, NAMING_KEY, (block){0}));
    for (size_t i = 0; i < bound_size(w) / sizeof(block); i++)
        mac = pudica_aes_encrypt(&aes, mac ^ ((const block *)&w->bound)[i]);
    return mac;
}

void pudica_split_bind(struct pudica_workspace *w, struct pudica_sealed *sealed, size_t step)
{
    block name = *(volatile block *)sealed->operation;
    if (step == 0)
        *(block *)sealed->operation = name = name_operation(w);
    pudica_ocb_init(&w->cipher, derive(w, OPERATION_KEY, name));
    /* Deriving drops the name's first byte; this way a change to it is noticed as well. */
    w->binding = pudica_ocb_associate(&w->cipher, &w->bound, bound_size(w)) ^
                 pudica_aes_encrypt(&w->cipher.encrypt, name);
}

static block nonce(enum content content, size_t number)
{
    return (block){content | number << 8, 0};
}

/* In bytes: a number modulo one prime, or the IFMA back end's pair. */
static size_t element_size(const struct pudica_workspace *w)
{
    return w->back_end == PUDICA_IFMA ? 64 * PUDICA_PAIR_VECTORS(w->n) : 8 * w->n;
}

static size_t state_size(const struct pudica_workspace *w)
{
    return (w->back_end == PUDICA_IFMA ? 2 : 3) * element_size(w);
}

static size_t table_size(const struct pudica_workspace *w)
{
    return element_size(w) << pudica_window(w);
}

static size_t units_per_table(const struct pudica_workspace *w)
{
    return (w->back_end == PUDICA_IFMA ? 2 : 1) * pudica_units_per_prime(w);
}

void pudica_split_save(struct pudica_workspace *w, struct pudica_sealed *sealed, size_t step,
                       size_t first, size_t end)
{
    size_t units = units_per_table(w), half = end > units;
    *(block *)sealed->state_tag = pudica_ocb_seal(&w->cipher, nonce(STATE, step), w->binding,
                                                  sealed->state, w->state, state_size(w));
    /* A table never changes, so only the step that built it seals it. */
    if (end != units && first <= half * units)
        *(block *)sealed->table_tag = pudica_ocb_seal(&w->cipher, nonce(TABLE, half), w->binding,
                                                      sealed->table, w->table, table_size(w));
}

bool pudica_split_restore(struct pudica_workspace *w, const struct pudica_sealed *sealed,
                          size_t step, size_t first)
{
    size_t units = units_per_table(w);
    if (!pudica_ocb_open(&w->cipher, nonce(STATE, step), w->binding, w->state, sealed->state,
                         state_size(w), *(const block *)sealed->state_tag))
        return false;
    return first == units ||
           pudica_ocb_open(&w->cipher, nonce(TABLE, first > units), w->binding, w->table,
                           sealed->table, table_size(w), *(const block *)sealed->table_tag);
}

void pudica_blinding_value(const struct pudica_workspace *w, size_t half, limb *out)
{
    for (size_t i = 0; i < w->n / 2; i++)
        ((block *)out)[i] = derive(w, BLINDING, (block){half << 8, i});
}
