#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "machine.h"
#include "service.h"

struct pudica_keyring keyring;

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("pudica: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(2);
}

size_t read_whole(int fd, void *buffer, size_t capacity)
{
    size_t size = 0;
    for (;;) {
        char excess;
        ssize_t got = size < capacity ? read(fd, (char *)buffer + size, capacity - size)
                                      : read(fd, &excess, 1);
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            die("cannot read descriptor %d: %s", fd, strerror(errno));
        if (got > 0 && (size += (size_t)got) > capacity)
            die("descriptor %d holds more than %zu bytes", fd, capacity);
    }
    close(fd);
    return size;
}

static void load_keyring(void)
{
    size_t size = read_whole(options.keys_fd, keyring.keys, sizeof keyring.keys);
    if (size == 0 || size % sizeof keyring.keys[0])
        die("the list of wrapped keys is empty or cut");
    keyring.count = size / sizeof keyring.keys[0];
}

int main(int argc, char **argv)
{
    parse_options(argc, argv);
    if (options.probe) {
        machine_print();
        return 0;
    }
    /* Keeps debuggers of the same user out: one could make the service fetch its master key. */
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    load_keyring();
    workers_init();
    backend_init();
    serve(listener_open());
    unlink(options.socket_path);
    /* Exit handlers would free libcrypto's state under the workers. */
    _exit(0);
}
