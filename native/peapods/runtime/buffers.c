#include "buffers.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "../../service/service.h"

static void *tree;

/* Pieces that overlap count as equal. */
static int order(const void *left, const void *right)
{
    const struct peapods_piece *a = left, *b = right;
    return (a->data >= b->data + b->size) - (b->data >= a->data + a->size);
}

static struct peapods_piece *piece_for(const struct peapods_buffer *buffer, const char *where)
{
    struct peapods_piece wanted = {.data = buffer->data, .size = buffer->size};
    struct peapods_piece **known = tfind(&wanted, &tree, order);
    if (known && ((*known)->data != wanted.data || (*known)->size != wanted.size))
        die("%s: a listed buffer overlaps another that is still sealed: call peapods_forget on "
            "that one first",
            where);
    if (known)
        return *known;
    struct peapods_piece *piece = malloc(sizeof *piece);
    if (piece)
        *piece = wanted;
    if (!piece || !tsearch(piece, &tree, order))
        die("%s: there is no memory for a buffer's seal", where);
    return piece;
}

size_t buffers_find(const struct peapods_args *args, struct listed *found, const char *where)
{
    size_t count = 0;
    for (size_t i = 0; args && i < PEAPODS_MAX_BUFFERS; i++) {
        const struct peapods_buffer *buffer = &args->buffers[i];
        if (!buffer->size)
            continue;
        if (!buffer->data || buffer->size > PEAPODS_MAX_SIZE)
            die("%s: listed buffer %zu is NULL or has more than %d bytes", where, i,
                PEAPODS_MAX_SIZE);
        size_t first = 0;
        struct peapods_piece *piece = piece_for(buffer, where);
        found[count] = (struct listed){piece->data, piece->size, &piece->seal};
        while (found[first].seal != found[count].seal)
            first++;
        count += first == count;
    }
    return count;
}

void buffers_forget(void *data)
{
    struct peapods_piece **known =
        tfind(&(struct peapods_piece){.data = data, .size = 1}, &tree, order);
    if (!known)
        return;
    struct peapods_piece *piece = *known;
    tdelete(piece, &tree, order);
    explicit_bzero(piece->data, piece->size);
    free(piece);
}
