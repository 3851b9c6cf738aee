/* What transactions trust: the program's own tables, copied at start-up and made read-only. */
#ifndef PEAPODS_SETTLED_H
#define PEAPODS_SETTLED_H

#include <stdbool.h>

#include "../abi.h"

struct __attribute__((aligned(4096))) settled {
    const struct peapods_region *regions;
    const struct peapods_piece *globals; /* without their seals, which change */
    size_t region_count, global_count, copies_size;
    uint8_t *globals_start, *globals_end; /* around all their data */
    bool has_started;                     /* until then, the globals are not sealed */
};

extern struct settled settled __attribute__((visibility("hidden")));

#define SECTION_BOUNDS(type, name)                                                                 \
    extern type __start_##name[] __attribute__((weak, visibility("hidden")));                      \
    extern type __stop_##name[] __attribute__((weak, visibility("hidden")))

SECTION_BOUNDS(struct peapods_piece, peapods_pieces);
SECTION_BOUNDS(struct peapods_region, peapods_regions);

void settled_copy_tables(void);

/* Once the globals have been sealed. Nothing here changes afterwards. */
void settled_finish(void);

#endif
