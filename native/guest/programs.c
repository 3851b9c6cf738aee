/* Starting a user-space service, and finding its pages. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "agent.h"

#define LANE_FD 8
#define SECRET_FD 9

static int hex_digit(char digit)
{
    return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

/*
 * TERMINAL INPUT PROGRAM ARG...
 * Hands over the secret in a memfd, as `pudica serve` does. It is typed as lines of hex, with an
 * empty one at the end, and passes through here a byte at a time so as to leave no other copy.
 */
void launch(char **arguments)
{
    int terminal = open_or_exit(arguments[0], O_RDWR | O_NOCTTY),
        secret = memfd_create("secret", 0);
    struct termios silent;
    require(!tcgetattr(terminal, &silent), "tcgetattr");
    silent.c_lflag &= ~(tcflag_t)ECHO;
    require(!tcsetattr(terminal, TCSAFLUSH, &silent) && write(terminal, "Secret: ", 8) == 8,
            "prompt");
    for (char high, low, last = '\n'; read(terminal, &high, 1) == 1; last = high) {
        if (high == '\n' && last == '\n')
            break;
        if (high != '\n' && read(terminal, &low, 1) == 1) {
            char byte = (char)(hex_digit(high) << 4 | hex_digit(low));
            require(write(secret, &byte, 1) == 1, "write");
        }
    }
    require(!lseek(secret, 0, SEEK_SET) && dup2(secret, SECRET_FD) == SECRET_FD && !close(secret) &&
                dup2(open_or_exit(arguments[1], O_RDONLY), 0) == 0,
            "descriptors");
    execv(arguments[2], arguments + 2);
    require(false, arguments[2]);
}

/* COMMAND COMMAND: becomes the first and starts the second, with a socket between them. */
void launch_pair(char **arguments)
{
    int ends[2];
    require(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "socketpair");
    pid_t child = fork();
    require(child >= 0 && dup2(ends[!child], LANE_FD) == LANE_FD, "fork");
    execl("/bin/sh", "sh", "-c", arguments[!child], (char *)NULL);
    require(false, "/bin/sh");
}

/*
 * PID ADDRESS...: prints their physical addresses. Reading a page first makes sure that it exists;
 * memfd_secret refuses that, so the program must have touched such a page itself.
 */
void print_physical(char **arguments)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/pagemap", arguments[0]);
    int pagemap = open_or_exit(path, O_RDONLY);
    snprintf(path, sizeof path, "/proc/%s/mem", arguments[0]);
    int memory = open_or_exit(path, O_RDONLY);
    while (*++arguments) {
        uint64_t address = strtoull(*arguments, NULL, 0), entry;
        bool readable = pread(memory, &entry, 1, (off_t)address) == 1;
        require(pread(pagemap, &entry, 8, (off_t)(address / 4096 * 8)) == 8 && entry >> 63,
                readable ? "pagemap" : "an unreadable page is not in memory");
        printf("%lu\n", (entry & ((1UL << 55) - 1)) * 4096 + address % 4096);
    }
}
