/* OCB takes whole, aligned blocks. The bytes before and after those move into the seal. */
#include "seal.h"

static const block NEXT = {1, 0};

struct layout {
    size_t head, body, tail;
};

static struct layout layout_of(const struct piece *piece)
{
    size_t head = -(uintptr_t)piece->data % sizeof(block);
    if (head > piece->size)
        head = piece->size;
    size_t tail = (piece->size - head) % sizeof(block);
    return (struct layout){head, piece->size - head - tail, tail};
}

static void gather_edges(const struct piece *piece, struct layout part, block edges[2])
{
    edges[0] = edges[1] = (block){0};
    copy_bytes(&edges[0], piece->data, part.head);
    copy_bytes(&edges[1], piece->data + part.head + part.body, part.tail);
}

static block binding_of(const struct pudica_ocb *cipher, const struct piece *piece, block stage)
{
    uintptr_t function = piece->slot ? (uintptr_t)piece->slot->function : 0;
    block facts[] = {{(uintptr_t)piece->data, piece->size}, {piece->kind, function}, stage};
    return pudica_ocb_associate(cipher, facts, sizeof facts);
}

bool piece_is_sealed(const struct piece *piece)
{
    block any = {0};
    for (size_t i = 0; i < sizeof *piece->seal / sizeof(block); i++)
        any |= ((const block *)piece->seal)[i];
    return opaque(any[0] | any[1]) != 0;
}

block piece_absorb(const struct pudica_ocb *cipher, const struct piece *piece, block stage,
                   block digest)
{
    struct layout part = layout_of(piece);
    block edges[2];
    gather_edges(piece, part, edges);
    block parts[] = {binding_of(cipher, piece, stage),
                     pudica_ocb_associate(cipher, piece->data + part.head, part.body),
                     pudica_ocb_associate(cipher, edges, sizeof edges)};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        digest = pudica_aes_encrypt(&cipher->encrypt, digest ^ parts[i]);
    return digest;
}

void piece_seal(const struct pudica_ocb *cipher, const struct piece *piece, block stage,
                block nonce)
{
    struct peapods_seal *seal = piece->seal;
    struct layout part = layout_of(piece);
    uint8_t *body = piece->data + part.head;
    block binding = binding_of(cipher, piece, stage), edges[2];

    gather_edges(piece, part, edges);
    fill_bytes(piece->data, 0, part.head);
    fill_bytes(body + part.body, 0, part.tail);
    *(block *)seal->nonce = nonce;
    *(block *)seal->tag = pudica_ocb_seal(cipher, nonce, binding, body, body, part.body);
    *(block *)seal->edge_tag =
        pudica_ocb_seal(cipher, nonce + NEXT, binding, seal->edges, edges, sizeof edges);
}

bool piece_open(const struct pudica_ocb *cipher, const struct piece *piece, block stage,
                block nonce)
{
    const struct peapods_seal *seal = piece->seal;
    struct layout part = layout_of(piece);
    uint8_t *body = piece->data + part.head;
    block binding = binding_of(cipher, piece, stage), edges[2];

    gather_edges(piece, part, edges);
    block stray = edges[0] | edges[1];
    if (stray[0] | stray[1] ||
        !pudica_ocb_open(cipher, nonce, binding, body, body, part.body,
                         *(const block *)seal->tag) ||
        !pudica_ocb_open(cipher, nonce + NEXT, binding, edges, seal->edges, sizeof edges,
                         *(const block *)seal->edge_tag))
        return false;
    copy_bytes(piece->data, &edges[0], part.head);
    copy_bytes(body + part.body, &edges[1], part.tail);
    return true;
}
