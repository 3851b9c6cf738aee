#include "settled.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "../../service/service.h"

struct settled settled;

void settled_copy_tables(void)
{
    settled.region_count = (size_t)(__stop_peapods_regions - __start_peapods_regions);
    settled.global_count = (size_t)(__stop_peapods_pieces - __start_peapods_pieces);
    size_t regions_size = settled.region_count * sizeof *settled.regions;
    size_t globals_size = settled.global_count * sizeof *settled.globals;
    settled.copies_size = regions_size + globals_size + 1; /* there may be neither */
    uint8_t *copies =
        mmap(NULL, settled.copies_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copies == MAP_FAILED)
        die("cannot map the table of regions: %s", strerror(errno));
    copy_bytes(copies, __start_peapods_regions, regions_size);
    copy_bytes(copies + regions_size, __start_peapods_pieces, globals_size);
    settled.regions = (const struct peapods_region *)copies;
    settled.globals = (const struct peapods_piece *)(copies + regions_size);

    for (size_t i = 0; i < settled.global_count; i++) {
        const struct peapods_piece *global = &settled.globals[i];
        if (i == 0 || global->data < settled.globals_start)
            settled.globals_start = global->data;
        if (global->data + global->size > settled.globals_end)
            settled.globals_end = global->data + global->size;
    }
}

void settled_finish(void)
{
    settled.has_started = true;
    if (mprotect((void *)settled.regions, settled.copies_size, PROT_READ) ||
        mprotect(&settled, sizeof settled, PROT_READ))
        die("cannot protect the table of regions: %s", strerror(errno));
}
