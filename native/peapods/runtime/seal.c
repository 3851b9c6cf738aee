/* OCB takes whole, aligned blocks. The bytes before and after those move into the seal. */
#include "seal.h"

/* In the four bytes of the nonce's block that OCB ignores. */
#define SEALED ((uint64_t)1 << 63)

static const block NEXT = {1, 0};

struct layout {
    size_t head, body, tail;
};

static struct layout layout_of(const struct peapods_piece *piece)
{
    size_t head = -(uintptr_t)piece->data % sizeof(block);
    if (head > piece->size)
        head = piece->size;
    size_t tail = (piece->size - head) % sizeof(block);
    return (struct layout){head, piece->size - head - tail, tail};
}

void piece_seal(const struct pudica_ocb *cipher, struct peapods_piece *piece, block *nonce)
{
    struct peapods_seal *seal = &piece->seal;
    struct layout part = layout_of(piece);
    uint8_t *body = piece->data + part.head;
    block edges[2] = {0};

    copy_bytes(&edges[0], piece->data, part.head);
    copy_bytes(&edges[1], body + part.body, part.tail);
    fill_bytes(piece->data, 0, part.head);
    fill_bytes(body + part.body, 0, part.tail);
    *(block *)seal->nonce = *nonce | (block){0, SEALED};
    *(block *)seal->tag = pudica_ocb_seal(cipher, *nonce, (block){0}, body, body, part.body);
    *(block *)seal->edge_tag =
        pudica_ocb_seal(cipher, *nonce + NEXT, (block){0}, seal->edges, edges, sizeof edges);
    *nonce += NEXT + NEXT;
}

bool piece_open(const struct pudica_ocb *cipher, struct peapods_piece *piece)
{
    const struct peapods_seal *seal = &piece->seal;
    struct layout part = layout_of(piece);
    uint8_t *body = piece->data + part.head, stray = 0;
    block nonce = *(const block *)seal->nonce, edges[2];

    if (!(nonce[1] & SEALED))
        return true;
    for (size_t i = 0; i < part.head; i++)
        stray |= piece->data[i];
    for (size_t i = 0; i < part.tail; i++)
        stray |= body[part.body + i];
    if (stray ||
        !pudica_ocb_open(cipher, nonce, (block){0}, body, body, part.body,
                         *(const block *)seal->tag) ||
        !pudica_ocb_open(cipher, nonce + NEXT, (block){0}, edges, seal->edges, sizeof edges,
                         *(const block *)seal->edge_tag))
        return false;
    copy_bytes(piece->data, &edges[0], part.head);
    copy_bytes(body + part.body, &edges[1], part.tail);
    return true;
}
