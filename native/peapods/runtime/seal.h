/* Encrypts a piece in place, whatever its size and alignment. For use inside a transaction. */
#ifndef PEAPODS_SEAL_H
#define PEAPODS_SEAL_H

#include "../../core/ocb.h"
#include "../abi.h"

/* Uses up two nonces, and advances `nonce` past them. */
void piece_seal(const struct pudica_ocb *cipher, struct peapods_piece *piece, block *nonce);

/* False if the piece changed since its seal. One that was never sealed is taken as it is. */
bool piece_open(const struct pudica_ocb *cipher, struct peapods_piece *piece);

#endif
