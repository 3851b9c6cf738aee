/* The module's search for aliases, on memory that is mapped twice as the kernel's is. */
#include <assert.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/step.h"

enum { PAGE = 4096, PAGES = 8 };

int main(void)
{
    static const uint8_t zeros[PAGES * PAGE];
    int fd = memfd_create("twice", 0);
    assert(fd >= 0 && !ftruncate(fd, sizeof zeros));
    uint8_t *one = mmap(NULL, sizeof zeros, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    uint8_t *other = mmap(NULL, sizeof zeros, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    for (size_t start = 2 * PAGE; start < 3 * PAGE; start += 1024) {
        struct pudica_workspace *w = (struct pudica_workspace *)(one + start);
        size_t first = start / PAGE, last = (start + sizeof *w - 1) / PAGE;
        for (size_t page = 0; page + 1 < PAGES; page++) {
            bool apart = page + 1 < first || page > last;
            assert(pudica_host_is_public(w, other + (page + 1) * PAGE - 16, 32) == apart);
        }
    }
    return memcmp(one, zeros, sizeof zeros) != 0;
}
