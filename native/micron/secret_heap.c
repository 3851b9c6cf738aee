#include "secret_heap.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "cipher.h"
#include "link.h"
#include "secret_memory.h"
#include "system.h"

#define BYTES_PER_LANE (16 * 1024)
#define SPARE_LANES 2

struct piece {
    size_t size;
    struct piece *next_free;
    uint8_t data[];
};

static uint8_t heap[(MAX_LANES + SPARE_LANES) * BYTES_PER_LANE] PAGE_ALIGNED;
static size_t used, capacity;
static struct piece *free_pieces;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool in_use;

static struct piece *piece_of(void *data)
{
    return (uintptr_t)data - (uintptr_t)heap < capacity ? (struct piece *)data - 1 : NULL;
}

/* Every lane asks for the same few sizes, so pieces are reused whole and never merged. */
static void *take(size_t size)
{
    size = size <= capacity ? (size | 15) + 1 : capacity;
    pthread_mutex_lock(&lock);
    struct piece **link = &free_pieces, *piece;
    while ((piece = *link) && piece->size != size)
        link = &piece->next_free;
    if (piece) {
        *link = piece->next_free;
    } else {
        expect(sizeof *piece + size <= capacity - used, "libcrypto needs more secret memory");
        piece = (struct piece *)(heap + used);
        piece->size = size;
        used += sizeof *piece + size;
    }
    pthread_mutex_unlock(&lock);
    return piece->data;
}

static void *allocate(size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return in_use ? take(size) : malloc(size);
}

static void release(void *data, const char *file, int line)
{
    (void)file, (void)line;
    struct piece *piece = piece_of(data);
    if (!piece) {
        free(data);
        return;
    }
    explicit_bzero(data, piece->size);
    pthread_mutex_lock(&lock);
    piece->next_free = free_pieces;
    free_pieces = piece;
    pthread_mutex_unlock(&lock);
}

static void *resize(void *data, size_t size, const char *file, int line)
{
    struct piece *piece = piece_of(data);
    if (!piece)
        return data ? realloc(data, size) : allocate(size, file, line);
    void *moved = memcpy(take(size), data, size < piece->size ? size : piece->size);
    release(data, file, line);
    return moved;
}

/* libcrypto allows this only before its first allocation. */
__attribute__((constructor)) static void take_over_allocation(void)
{
    expect(CRYPTO_set_mem_functions(allocate, resize, release), "libcrypto was used too early");
}

void secret_heap_init(unsigned lanes)
{
    capacity = (lanes + SPARE_LANES) * BYTES_PER_LANE;
    secret_map(heap, capacity, CHANNEL_GUARD);
}

void secret_heap_use(bool secret)
{
    in_use = secret;
}
