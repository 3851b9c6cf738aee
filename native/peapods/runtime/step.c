/*
 * The work of one transaction: check the call, open its pieces, run the region, and seal them.
 *
 * All pieces of a transaction are sealed under nonces in a row, and opened under nonces in a row
 * wherever they must belong together: the globals always, and all of them after a split.
 */
#include "../../core/step.h"

#include "call.h"
#include "settled.h"
#include "stack.h"

/* OCB reads 12 bytes, and branches on the last. */
static const block NONCE_BITS = {~(uint64_t)0, 0xffffff};

/* Outside regions the stage is zero. At a split, no other region and no fewer pieces will do. */
static block stage_at_split(const struct call *call)
{
    return (block){call->region + 1, call->buffer_count};
}

/* The record of carried locals is unsealed at the START, and only there. */
static bool is_resuming(const struct call *call)
{
    EACH_PIECE(call, at)
    {
        if (at.piece.slot && at.piece.slot->kind == PEAPODS_CARRIED)
            return piece_is_sealed(&at.piece);
    }
    return false;
}

/* What lies in a local before its first region is an attacker's to choose. */
static void initialise(const struct piece *local)
{
    for (size_t at = 0; at + sizeof(block) <= local->size; at += sizeof(block))
        *(block *)(local->data + at) = (block){0};
    fill_bytes(local->data + local->size / sizeof(block) * sizeof(block), 0,
               local->size % sizeof(block));
    if (local->slot->initialise)
        local->slot->initialise(local->data);
}

static void open_pieces(const struct pudica_ocb *cipher, const struct call *call)
{
    bool resumes = is_resuming(call);
    block stage = resumes ? stage_at_split(call) : (block){0}, nonce = {0};
    bool is_first = true;
    EACH_PIECE(call, at)
    {
        const struct piece *piece = &at.piece;
        bool is_chained = resumes || piece->kind == GLOBAL;
        if (!is_chained && !piece_is_sealed(piece)) {
            if (piece->kind == LOCAL)
                initialise(piece);
            continue;
        }
        nonce = is_chained && !is_first ? nonce + NONCES_OF_A_PIECE : *(block *)piece->seal->nonce;
        is_first = false;
        REFUSE_UNLESS(piece_open(cipher, piece, stage, nonce), REFUSED_ALTERED);
    }
}

/* The seed can be replayed, so the nonces also follow from all that they will encrypt. */
static void seal_pieces(const struct pudica_ocb *cipher, const struct call *call, block stage)
{
    block nonce = pudica_ocb_associate(cipher, &run.seed, sizeof run.seed);
    EACH_PIECE(call, at) nonce = piece_absorb(cipher, &at.piece, stage, nonce);
    nonce &= NONCE_BITS;
    EACH_PIECE(call, at)
    {
        piece_seal(cipher, &at.piece, stage, nonce);
        nonce += NONCES_OF_A_PIECE;
    }
}

enum pudica_status pudica_step(struct pudica_workspace *workspace, struct pudica_job *job)
{
    struct pudica_ocb cipher;
    struct call call;
    (void)workspace, (void)job;

    pudica_ocb_init(&cipher, pudica_host_master_key());
    if (!settled.has_started) {
        seal_pieces(&cipher, NULL, (block){0});
        return PUDICA_OK;
    }
    const struct peapods_region *region = call_fetch(&call);
    void *frame[region->slot_count + 1];
    call_fetch_frame(&call, frame);
    open_pieces(&cipher, &call);
    peapods_stack.call = &call;
    int result = region->step(frame);
    seal_pieces(&cipher, &call, result == PEAPODS_SPLIT ? stage_at_split(&call) : (block){0});
    run.result = result;
    return PUDICA_OK;
}
