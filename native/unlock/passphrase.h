#ifndef PUDICA_PASSPHRASE_H
#define PUDICA_PASSPHRASE_H

#include <stddef.h>

#define MAX_PASSPHRASE 4096

/*
 * Reads the first line that is not blank into `buffer`, without a byte-order mark or the white
 * space around it, and returns its length. On a terminal it prompts, with echo off: Linux then
 * zeroes its own buffers as they are read. It returns with all signals blocked.
 */
size_t read_passphrase(int fd, char buffer[MAX_PASSPHRASE]);

#endif
