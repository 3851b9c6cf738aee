/* Encrypts a piece in place, whatever its size and alignment. For use inside a transaction. */
#ifndef PEAPODS_SEAL_H
#define PEAPODS_SEAL_H

#include "../../core/ocb.h"
#include "../abi.h"

/* A marked variable, a region's carried locals, or a listed buffer. */
struct piece {
    uint8_t *data;
    size_t size;
    struct peapods_seal *seal;
    enum { GLOBAL, LOCAL, BUFFER } kind;
    const struct peapods_slot *slot; /* of a local */
};

/* A piece takes two nonces in a row. */
#define NONCES_OF_A_PIECE ((block){2, 0})

bool piece_is_sealed(const struct piece *piece);

/* Returns a secret digest of `digest` and of all that piece_seal would encrypt and authenticate. */
block piece_absorb(const struct pudica_ocb *cipher, const struct piece *piece, block stage,
                   block digest);

/* The seal holds only for the same place, size, kind and `stage`. */
void piece_seal(const struct pudica_ocb *cipher, const struct piece *piece, block stage,
                block nonce);

/* On false, the piece holds garbage that must be neither used nor shown. */
bool piece_open(const struct pudica_ocb *cipher, const struct piece *piece, block stage,
                block nonce);

#endif
