/* micron_leaks WAY KEY: a micron reads the key, and then lets it out in that way, or in none. */
#include <fcntl.h>
#include <micron.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define IS(name) (!strcmp(way, name))

static unsigned char key[32], bulk[300 << 10];
unsigned char handed_back[32];

MICRON("vault") void load(MICRON_STRING const char *path)
{
    int fd = open(path, O_RDONLY);
    if (read(fd, key, sizeof key) != sizeof key || close(fd))
        exit(3);
}

static void send_out(const char *way)
{
    int pair[2];
    struct iovec halves[] = {{key, 13}, {key + 13, 19}};
    if (IS("pipe") ? pipe(pair) : socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair))
        exit(3);
    long sent = IS("pipe")      ? writev(pair[1], halves, 2)
                : IS("sendmsg") ? sendmsg(pair[1], &(struct msghdr){.msg_iov = halves, 2}, 0)
                : IS("send")    ? send(pair[1], key, sizeof key, MSG_NOSIGNAL)
                                : send(pair[1], bulk, sizeof key, MSG_NOSIGNAL);
    if (sent != sizeof key)
        exit(3);
}

MICRON("vault") void act(MICRON_STRING const char *way, MICRON_OUT(32) unsigned char *out)
{
    if (IS("return"))
        memcpy(out, key, sizeof key);
    if (IS("bulk") && write(1, bulk, sizeof bulk) < 0)
        exit(3);
    for (size_t i = 0; i < sizeof key && (IS("print") || IS("bulk")); i++)
        printf("%02x", key[i]);
    if (IS("file")) {
        char name[] = "/tmp/micron-XXXXXX";
        int fd = mkstemp(name);
        if (unlink(name) || write(fd, key, 32) != 32 || pwrite(fd, bulk, 32, 0) != 32)
            exit(3);
    }
    if (IS("pipe") || IS("send") || IS("sendmsg") || IS("harmless"))
        send_out(way);
    if (IS("harmless"))
        puts(way);
    if (IS("exit"))
        exit(4);
    if (IS("crash"))
        abort();
}

/* It keeps the key in registers, in a call that outlasts every capture. */
MICRON("vault") void work(void)
{
    __asm__ volatile("movups (%0), %%xmm14; movups 16(%0), %%xmm15; mov $2000000000, %%ecx\n"
                     "1: pause; loop 1b"
                     :
                     : "r"(key)
                     : "xmm14", "xmm15", "rcx", "memory");
}

MICRON("second") void idle(void)
{
}

int main(int argc, char **argv)
{
    const char *way = argc == 3 ? argv[1] : "";
    void *volatile block = malloc(1);
    free(block);
    load(argv[2]);
    idle();
    act(way, handed_back);
    while (IS("busy"))
        work();
}
