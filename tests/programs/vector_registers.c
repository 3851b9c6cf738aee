/* Reads 128 bytes from the file ARGV[1] into ZMM5 and ZMM20, wipes them from memory, and waits. */
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile unsigned char values[128];

/* The C library's string functions would overwrite the registers. */
static void system_call(long number, long fd, const void *data, long size)
{
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(fd), "S"(data), "d"(size)
                     : "rcx", "r11", "memory");
}

int main(int argc, char **argv)
{
    if (argc != 2 || read(open(argv[1], O_RDONLY), (void *)values, sizeof values) != sizeof values)
        return 2;
    __asm__ volatile("vmovdqu64 (%0), %%zmm5; vmovdqu64 64(%0), %%zmm20"
                     :
                     : "r"(values)
                     : "memory");
    for (unsigned i = 0; i < sizeof values; i++)
        values[i] = 0;
    system_call(SYS_write, 1, "ready\n", 6);
    system_call(SYS_pause, 0, NULL, 0);
    return 0;
}
