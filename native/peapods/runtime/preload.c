#include "preload.h"

#include <link.h>
#include <stdio.h>
#include <sys/mman.h>

#include "../../service/service.h"

/* Larger mappings are mostly reserves, which would cost their full size. */
#define LARGEST_MAPPING ((uintptr_t)64 << 20)

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

static int preload_segments(struct dl_phdr_info *program, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (size_t i = 0; i < program->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &program->dlpi_phdr[i];
        uintptr_t start = program->dlpi_addr + segment->p_vaddr, end = start + segment->p_filesz;
        if (segment->p_type != PT_LOAD)
            continue;
        /* If `ulimit -l` forbids the lock, an evicted page costs one round of aborts. */
        mlock((void *)start, end - start);
        for (uintptr_t page = start & -PAGE; page < end; page += PAGE)
            (void)*(volatile const char *)page;
    }
    return 1; /* the executable comes first */
}

void preload_program(void)
{
    dl_iterate_phdr(preload_segments, NULL);
}

/* By the kernel, as even `or $0` would leave something of the data in the flags. */
void preload_data(void *data, size_t size)
{
    size_t offset = (uintptr_t)data % PAGE;
    if (madvise((char *)data - offset, offset + size, MADV_POPULATE_WRITE))
        mlock(data, size); /* before Linux 5.14 */
}

void preload_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    uintptr_t start, end;
    char rights[5];
    if (!maps)
        return;
    while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, rights) == 3)
        if (rights[0] == 'r' && rights[2] != 'x' && end - start <= LARGEST_MAPPING)
            madvise((void *)start, end - start,
                    rights[1] == 'w' ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
    fclose(maps);
}
