/* What a transaction reads and writes, byte by byte. targets/model/footprint.py mirrors this. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "hooks.h"

/* A read counts only if the transaction has not written the byte itself. */
enum mark { READ = 1, READ_AGAIN = 2, WRITTEN = 4 };

struct footprint {
    uint64_t base, size;
    uint8_t *marks;
};

/* UC_HOOK_MEM_READ and UC_HOOK_MEM_WRITE */
EXPORT void pudica_mark_access(void *engine, int type, uint64_t address, int size, int64_t value,
                               struct footprint *f)
{
    (void)engine, (void)value;
    for (uint64_t at = address - f->base; size-- && at < f->size; at++) {
        if (type == UC_MEM_WRITE)
            f->marks[at] |= WRITTEN;
        else if (!(f->marks[at] & WRITTEN))
            f->marks[at] |= f->marks[at] & READ ? READ_AGAIN : READ;
    }
}

/* UC_HOOK_MEM_WRITE. Here there is a mark for each page. */
EXPORT void pudica_mark_pages(void *engine, int type, uint64_t address, int size, int64_t value,
                              struct footprint *f)
{
    (void)engine, (void)type, (void)value;
    const uint64_t start = address - f->base;
    for (uint64_t at = start - start % PAGE; at < start + (uint64_t)size && at < f->size;
         at += PAGE)
        f->marks[at / PAGE] = WRITTEN;
}

/* Lists the offsets of the words, on marked pages, in which two memories differ, and counts them.
 */
EXPORT size_t pudica_differing_words(const uint8_t *a, const uint8_t *b, const struct footprint *f,
                                     uint32_t *offsets)
{
    size_t count = 0;
    for (size_t page = 0; page < f->size; page += PAGE)
        if (f->marks[page / PAGE] && memcmp(a + page, b + page, PAGE))
            for (size_t at = page; at < page + PAGE; at += 8)
                if (memcmp(a + at, b + at, 8))
                    offsets[count++] = (uint32_t)at;
    return count;
}
