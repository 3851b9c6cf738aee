/* What the interpreter remembers: where pages are, and the code that it has decoded. */
#include "interpreter.h"

EXPORT size_t pudica_interpreter_size(void)
{
    return sizeof(struct interpreter);
}

EXPORT void pudica_forget_pages(struct interpreter *in)
{
    for (struct pages *pages = in->pages; pages < in->pages + 3; pages++)
        if (pages->count)
            memset(pages, 0, sizeof *pages);
}

static struct page *slot_for(struct pages *pages, uint64_t address)
{
    size_t i = address / PAGE % PAGE_SLOTS;
    while (pages->slots[i].last_address && pages->slots[i].last_address != (address | (PAGE - 1)))
        i = (i + 1) % PAGE_SLOTS;
    return &pages->slots[i];
}

uint8_t *locate(struct interpreter *in, int type, uint64_t address, unsigned size)
{
    struct pages *pages = &in->pages[type - UC_MEM_READ];
    uint8_t *content = slot_for(pages, address)->content;
    if (!content) {
        in->is_fleeting = 0;
        if (!(content = in->find_page(type, address, (int)size)))
            return NULL;
        if (pages->count == PAGE_SLOTS / 2)
            pudica_forget_pages(in);
        if (!in->is_fleeting) {
            *slot_for(pages, address) = (struct page){address | (PAGE - 1), content};
            pages->count++;
        }
    }
    return content + address % PAGE;
}

bool gather(struct interpreter *in, int type, uint64_t address, unsigned size, void *out)
{
    for (unsigned done = 0, part; done < size; done += part) {
        const unsigned room = PAGE - (address + done) % PAGE;
        part = size - done < room ? size - done : room;
        const uint8_t *bytes = locate(in, type, address + done, part);
        if (!bytes)
            return false;
        memcpy((uint8_t *)out + done, bytes, part);
    }
    return true;
}

enum evex_decoding extend_run(struct run *run, const uint8_t *code, size_t size)
{
    struct evex_instruction *next = &run->instructions[run->count];
    const enum evex_decoding decoding = pudica_evex_decode(code, size, next);
    if (decoding != EVEX_KNOWN)
        return decoding;
    if (next->base == BASE_RIP) /* from here on, it counts from the start of the run */
        next->displacement += run->size;
    else if (next->size)
        run->bases |= 1u << next->base;
    run->count++;
    run->size += next->length;
    return EVEX_KNOWN;
}

static struct run **run_slot(struct interpreter *in, uint64_t address)
{
    size_t i = (address * 0x9e3779b97f4a7c15u >> 32) % RUN_SLOTS;
    while (in->runs[i] && in->runs[i]->address != address)
        i = (i + 1) % RUN_SLOTS;
    return &in->runs[i];
}

const struct run *run_at(struct interpreter *in, uint64_t address, const uint8_t *code, size_t size)
{
    const size_t largest =
        sizeof(struct run) + (LONGEST_RUN + 1) * sizeof(struct evex_instruction) + PAGE;
    struct run *run = *run_slot(in, address);
    if (run && !memcmp(&run->instructions[run->count], code, run->size))
        return run;
    if (in->run_count == RUN_SLOTS / 2 || in->space_used > RUN_SPACE - largest) {
        memset(in->runs, 0, sizeof in->runs);
        in->run_count = in->space_used = 0;
    }
    run = (struct run *)&in->space[in->space_used];
    *run = (struct run){.address = address};
    while (extend_run(run, code + run->size, size - run->size) == EVEX_KNOWN) {
    }
    if (run->count) { /* an empty one has no code by which to see a change */
        memcpy(&run->instructions[run->count], code, run->size);
        in->space_used +=
            sizeof *run + run->count * sizeof *run->instructions + (run->size + 7) / 8 * 8;
        in->run_count++;
        *run_slot(in, address) = run;
    }
    return run;
}
