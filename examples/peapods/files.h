/* Input and output for the examples. None of it can run in a region. */
#ifndef FILES_H
#define FILES_H

#include <stddef.h>
#include <stdint.h>

/* Returns the file's size. Exits if it cannot be read, or has more than `capacity` bytes. */
size_t read_file(const char *path, uint8_t *buffer, size_t capacity);

void print_hex(const uint8_t *bytes, size_t size);

#endif
