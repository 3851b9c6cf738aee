#include "mappings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

static bool is_memory(const char *name)
{
    if (starts_with(name, "/dev/"))
        return starts_with(name, "/dev/shm/") || starts_with(name, "/dev/zero") ||
               starts_with(name, "/dev/hugepages/");
    if (*name == '/')
        return !starts_with(name, "/sys/") && !starts_with(name, "/proc/");
    return *name == '\0' || starts_with(name, "[heap") || starts_with(name, "[stack") ||
           starts_with(name, "[anon");
}

static bool parse(const char *line, struct mapping *mapping)
{
    char rights[5];
    unsigned long inode;
    int name_at = 0;
    if (sscanf(line, "%lx-%lx %4s %*x %*s %lu %n", &mapping->start, &mapping->end, rights, &inode,
               &name_at) != 4)
        return false;
    mapping->is_writable = rights[1] == 'w';
    mapping->is_shared = rights[3] == 's';
    mapping->is_file = inode != 0;
    bool is_code = rights[2] == 'x' && !mapping->is_writable;
    return rights[0] == 'r' && !is_code && is_memory(line + name_at);
}

struct mappings mappings_read(void)
{
    struct mappings all = {0};
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return all;
    char *line = NULL;
    for (size_t line_size = 0, capacity = 0; getline(&line, &line_size, maps) > 0;) {
        if (all.count == capacity) {
            capacity = 2 * capacity + 32;
            struct mapping *larger = realloc(all.list, capacity * sizeof *larger);
            if (!larger)
                break;
            all.list = larger;
        }
        all.count += parse(line, &all.list[all.count]);
    }
    free(line);
    fclose(maps);
    return all;
}

static int compare(const void *wanted, const void *entry)
{
    const struct mapping *mapping = entry;
    uintptr_t address = *(const uintptr_t *)wanted;
    return (address >= mapping->end) - (address < mapping->start);
}

const struct mapping *mappings_find(const struct mappings *all, uintptr_t address)
{
    return bsearch(&address, all->list, all->count, sizeof *all->list, compare);
}
