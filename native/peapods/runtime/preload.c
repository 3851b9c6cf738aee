#include "preload.h"

#include <link.h>
#include <sys/mman.h>

#include "../../core/touch.h"
#include "../../service/service.h"
#include "call.h"
#include "guesses.h"
#include "probe.h"
#include "settled.h"
#include "stack.h"

static void probe_pages(void (*probe)(uintptr_t), const void *data, size_t size)
{
    for (uintptr_t at = (uintptr_t)data; at - (uintptr_t)data < size; at = (at | (PAGE - 1)) + 1)
        probe(at);
}

static int preload_segments(struct dl_phdr_info *program, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (size_t i = 0; i < program->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &program->dlpi_phdr[i];
        const char *start = (const char *)(program->dlpi_addr + segment->p_vaddr);
        if (segment->p_type != PT_LOAD)
            continue;
        /* If `ulimit -l` forbids the lock, an evicted page costs one round of aborts. */
        mlock(start, segment->p_filesz);
        if (segment->p_flags & PF_W) /* the program may have made a guard page there */
            probe_pages(probe_read, start, segment->p_filesz);
        else
            touch_to_read(start, start + segment->p_filesz);
    }
    return 1; /* the executable comes first */
}

/* NULL during start-up. */
static const struct peapods_region *region_under_way(void)
{
    size_t number = *(volatile size_t *)&run.call.region;
    return settled.has_started && number < settled.region_count ? &settled.regions[number] : NULL;
}

void preload_known(void)
{
    const struct peapods_region *region = region_under_way();
    dl_iterate_phdr(preload_segments, NULL);
    probe_pages(probe_read, settled.regions, settled.copies_size);
    probe_pages(probe_write, peapods_stack.frames, PEAPODS_STACK_SIZE);
    probe_pages(probe_write, &run, sizeof run);
    for (size_t i = 0; region && i < region->slot_count; i++)
        probe_pages(probe_write, run.call.frame[i], region->slots[i].size);
    EACH_PIECE(region ? &run.call : NULL, at)
    {
        probe_pages(probe_write, at.piece.seal, sizeof *at.piece.seal);
        probe_pages(probe_write, at.piece.data, at.piece.size);
    }
}

void preload_guessed(size_t number)
{
    extern const char __data_start[], _end[];
    guess_pages(number, &(struct roots){region_under_way(), run.call.frame, (uintptr_t)__data_start,
                                        (uintptr_t)_end});
}
