/*
 * Finds ChaCha20's working state. Until the input is added to it, the rounds can be run backwards,
 * and give the constants and the key (RFC 8439, 2.3).
 */
#include <string.h>

#include "numbers.h"

#define LANES 8 /* neighbouring starts, four bytes apart */
#define STATE 64
#define FIRST_CONSTANT 0x61707865u /* "expa" */
#define LAST_CONSTANT 0x6b206574u  /* "te k" */

typedef uint32_t lanes __attribute__((vector_size(4 * LANES)));

#define UNDO(sum, term, mixed, turn)                                                               \
    (mixed = (mixed >> turn | mixed << (32 - turn)) ^ sum, sum -= term)

static inline __attribute__((always_inline)) void undo_quarter(lanes *x, int a, int b, int c, int d)
{
    UNDO(x[c], x[d], x[b], 7);
    UNDO(x[a], x[b], x[d], 8);
    UNDO(x[c], x[d], x[b], 12);
    UNDO(x[a], x[b], x[d], 16);
}

__attribute__((target_clones("avx2", "default"))) static void undo_rounds(const uint8_t *at,
                                                                          lanes *x)
{
    for (int i = 0; i < 16; i++)
        memcpy(&x[i], at + 4 * i, sizeof x[i]);
    for (int round = 0; round < 20; round += 2) {
        undo_quarter(x, 0, 5, 10, 15), undo_quarter(x, 1, 6, 11, 12);
        undo_quarter(x, 2, 7, 8, 13), undo_quarter(x, 3, 4, 9, 14);
        undo_quarter(x, 0, 4, 8, 12), undo_quarter(x, 1, 5, 9, 13);
        undo_quarter(x, 2, 6, 10, 14), undo_quarter(x, 3, 7, 11, 15);
    }
}

uint64_t pudica_find_chacha_states(const uint8_t *data, uint64_t size, struct chacha_state *found,
                                   uint64_t room)
{
    uint64_t count = 0;
    /* Each turn takes the states whose first whole chunk is this one. */
    for (uint64_t chunk = 0; (chunk = next_dense_window(data, size, CHUNK, chunk)) < size;
         chunk += CHUNK) {
        uint64_t first = chunk ? chunk - (CHUNK - 4) : 0, held = size - first;
        uint8_t padded[STATE + 4 * LANES] = {0};
        if (!looks_random(data + chunk))
            continue;
        memcpy(padded, data + first, held < sizeof padded ? held : sizeof padded);
        if (variety(data + chunk, CHUNK) < VARIETY_OF_32 ||
            variety(padded, sizeof padded) < VARIETY_OF_64)
            continue;
        lanes x[16];
        undo_rounds(padded, x);
        for (uint64_t lane = 0, start = first; start <= chunk; lane++, start += 4) {
            if (x[0][lane] != FIRST_CONSTANT || x[3][lane] != LAST_CONSTANT ||
                start + STATE > size || count++ >= room)
                continue;
            found[count - 1].start = start;
            for (int word = 0; word < 8; word++)
                memcpy(found[count - 1].key + 4 * word, &(uint32_t){x[4 + word][lane]}, 4);
        }
    }
    return count;
}
