/* A signal handler that reads and changes the sealed registers of its own program (XOMOS 5.7). */
#include "enclave.h"
#include "ocb.h"

/* As the kernel saves a register. One of the null compartment has no tag, and is in the clear. */
struct saved_register {
    block value, tag, owner;
};

OPEN struct saved_register signal_context[SAVED_REGISTERS];
OPEN uint64_t signals_handled;

static uint64_t handled;

/* Whether each register was sealed under this key, and for its own place. */
static bool open_all(struct saved_register *saved, block key)
{
    struct pudica_ocb cipher;
    bool authentic = true;
    pudica_ocb_init(&cipher, key);
    for (size_t i = 0; i < SAVED_REGISTERS; i++)
        authentic &= pudica_ocb_open(&cipher, (block){i, 0}, (block){0}, &saved[i].value,
                                     &saved[i].value, sizeof(block), saved[i].tag);
    return authentic;
}

static void seal_all(struct saved_register *saved, block key)
{
    struct pudica_ocb cipher;
    pudica_ocb_init(&cipher, key);
    for (size_t i = 0; i < SAVED_REGISTERS; i++)
        saved[i].tag = pudica_ocb_seal(&cipher, (block){i, 0}, (block){0}, &saved[i].value,
                                       &saved[i].value, sizeof(block));
}

/*
 * Steps over the UD2 at `fault_site`, and otherwise only counts. Returns the new register key:
 * under the old one, the system could restore the registers as they were before the handler changed
 * them.
 */
block handle_signal(block key)
{
    struct saved_register saved[SAVED_REGISTERS];
    block new_key = random_block();
    copy_in(saved, signal_context, sizeof saved);
    bool is_sealed = saved[SAVED_RIP].owner[0];
    if (is_sealed && !open_all(saved, key))
        return new_key;

    /* The system may lie about the signal, so only the place counts. */
    if (saved[SAVED_RIP].value[0] == (uintptr_t)fault_site)
        saved[SAVED_RIP].value[0] += 2;

    if (is_sealed)
        seal_all(saved, new_key);
    copy_out(signal_context, saved, sizeof saved);
    handled++;
    copy_out(&signals_handled, &handled, sizeof handled);
    return new_key;
}
