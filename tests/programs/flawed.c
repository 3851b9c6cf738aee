/* Preloaded into a service, it adds the flaw that FLAW names to every reply. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void *volatile lost;

ssize_t send(int fd, const void *data, size_t size, int flags)
{
    static _Thread_local unsigned count;
    const char *flaw = getenv("FLAW");
    bool now = ++count % 50 == 0;
    if (!strcmp(flaw, "memory"))
        lost = memset(malloc(100), 1, 100);
    if (!strcmp(flaw, "descriptors") && now && dup(0) < 0)
        abort();
    if (!strcmp(flaw, "answer") && now)
        ((char *)data)[size - 1] ^= 1;
    if (!strcmp(flaw, "death") && now)
        _exit(7);
    if (!strcmp(flaw, "delay"))
        usleep(30000);
    return sendto(fd, data, size, flags, NULL, 0);
}
