#include "files.h"

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* Not stdio, whose buffer would keep a second copy of a key. */
size_t read_file(const char *path, uint8_t *buffer, size_t capacity)
{
    int fd = open(path, O_RDONLY);
    size_t size = 0;
    ssize_t got = 0;
    char excess;
    while (fd >= 0 && (got = read(fd, buffer + size, capacity - size)) > 0)
        size += (size_t)got;
    if (fd < 0 || got < 0)
        err(2, "%s", path);
    if (read(fd, &excess, 1) > 0)
        errx(2, "%s has more than %zu bytes", path, capacity);
    close(fd);
    return size;
}

void print_hex(const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        printf("%02x", bytes[i]);
    putchar('\n');
}
