#include "regions.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "results.h"
#include "secret_memory.h"
#include "system.h"

#define SECRET_NAME " /secretmem"
#define EACH_REGION(region)                                                                        \
    for (const struct region *region = regions->list; region < regions->list + regions->count;     \
         region++)

typedef void reader(struct regions *regions, const char *line);

/* Without stdio, as it also runs in the handler of a system call. */
static bool read_lines(struct regions *regions, const char *path, reader *take)
{
    long fd = SYSTEM(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC), size = fd;
    char *text = regions->text;
    regions->count = 0;
    for (size_t held = 0; fd >= 0;) {
        size = SYSTEM(read, fd, text + held, sizeof regions->text - held);
        if (size == -EINTR)
            continue;
        if (size <= 0)
            break;
        char *line = text, *end = text + held + size;
        for (char *next; (next = memchr(line, '\n', (size_t)(end - line))); line = next + 1) {
            *next = 0;
            take(regions, line);
        }
        memmove(text, line, held = (size_t)(end - line));
    }
    return fd >= 0 && !SYSTEM(close, fd) && size == 0;
}

/* Returns the four letters of a mapping's rights, or NULL if the line is of another kind. */
static const char *parse(const char *line, struct region *region)
{
    char *rest;
    region->start = strtoul(line, &rest, 16);
    if (*rest != '-')
        return NULL;
    region->end = strtoul(rest + 1, &rest, 16);
    region->protection = (rest[1] == 'r' ? PROT_READ : 0) | (rest[2] == 'w' ? PROT_WRITE : 0);
    region->is_secret = strstr(line, SECRET_NAME);
    return rest + 1;
}

static void add(struct regions *regions, struct region region)
{
    if (regions->count == MAX_REGIONS)
        stop("there are too many mappings");
    regions->list[regions->count++] = region;
}

static bool holds(struct region region, const void *address)
{
    return (uintptr_t)address - region.start < region.end - region.start;
}

static void take_ordinary(struct regions *regions, const char *line)
{
    static bool was_taken;
    struct region region;
    const char *rights = parse(line, &region);
    if (rights) {
        was_taken = !strncmp(rights, "rw-p", 4) && !holds(region, &region) &&
                    !holds(region, regions) && !strstr(line, "[stack]");
        if (was_taken)
            add(regions, region);
    } else if (was_taken && !strncmp(line, "VmFlags:", 8) && strstr(line, " wf")) {
        /* A fork must wipe it, as it does a random generator's state, and only private pages. */
        regions->count--;
    }
}

static void take_secret(struct regions *regions, const char *line)
{
    struct region region;
    if (parse(line, &region) && region.is_secret)
        add(regions, region);
}

void find_ordinary_regions(struct regions *regions)
{
    if (!read_lines(regions, "/proc/self/smaps", take_ordinary))
        stop("cannot read /proc/self/smaps");
}

bool find_secret_regions(struct regions *regions)
{
    return read_lines(regions, "/proc/self/maps", take_secret);
}

static bool is_blank(const uint8_t *page)
{
    return !page[0] && !memcmp(page, page + 1, PAGE_BYTES - 1);
}

/* Secret pages are scarce and dear to touch, so those that were never used are left alone. */
static bool copy_pages(uint8_t *to, const uint8_t *from, size_t size, bool is_secret)
{
    uint8_t is_there[WINDOW_SIZE / PAGE_BYTES];
    if (!is_secret || SYSTEM(mincore, from, size, is_there))
        memset(is_there, 1, sizeof is_there);
    for (size_t at = 0; at < size; at += PAGE_BYTES) {
        if (!(is_there[at / PAGE_BYTES] & 1) || is_blank(from + at))
            continue;
        if (!bring_in(to + at, PAGE_BYTES))
            return false;
        memcpy(to + at, from + at, PAGE_BYTES);
    }
    return true;
}

static bool copy_region(const struct region *region, int fd, size_t offset, uintptr_t window)
{
    size_t total = region->end - region->start;
    bool is_copied = true;
    for (size_t done = 0, size; done < total && is_copied; done += size) {
        size = total - done < WINDOW_SIZE ? total - done : WINDOW_SIZE;
        if (SYSTEM(mmap, window, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE, fd,
                   offset + done) < 0)
            return false;
        is_copied =
            copy_pages((uint8_t *)window, (uint8_t *)region->start + done, size, region->is_secret);
        SYSTEM(munmap, window, size);
    }
    return is_copied;
}

bool copy_regions(struct regions *regions, uintptr_t window)
{
    size_t total = 0, offset = 0;
    EACH_REGION(region) total += region->end - region->start;
    if ((regions->fd = secret_file(total)) < 0)
        return false;
    EACH_REGION(region)
    {
        size_t size = region->end - region->start;
        bool is_closed = !(region->protection & PROT_READ);
        if (is_closed)
            SYSTEM(mprotect, region->start, size, PROT_READ);
        bool is_copied = copy_region(region, regions->fd, offset, window);
        if (is_closed)
            SYSTEM(mprotect, region->start, size, region->protection);
        if (!is_copied) {
            SYSTEM(close, regions->fd);
            return false;
        }
        offset += size;
    }
    return true;
}

void adopt_regions(const struct regions *regions)
{
    size_t offset = 0;
    EACH_REGION(region)
    {
        size_t size = region->end - region->start;
        if (SYSTEM(mmap, region->start, size, region->protection, MAP_SHARED | MAP_FIXED,
                   regions->fd, offset) < 0)
            stop("its globals do not fit into secret memory: raise `ulimit -l`");
        offset += size;
    }
}
