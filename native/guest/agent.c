#include "agent.h"

#include <fcntl.h>
#include <linux/kexec.h>
#include <linux/random.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

void require(bool condition, const char *what)
{
    if (!condition) {
        perror(what);
        exit(1);
    }
}

int open_or_exit(const char *path, int flags)
{
    int fd = open(path, flags | O_CLOEXEC);
    require(fd >= 0, path);
    return fd;
}

/* KERNEL INITRAMFS COMMAND_LINE */
static void load_capture_kernel(char **arguments)
{
    int kernel = open_or_exit(arguments[0], O_RDONLY), files = open_or_exit(arguments[1], O_RDONLY);
    require(!syscall(SYS_kexec_file_load, kernel, files, strlen(arguments[2]) + 1, arguments[2],
                     KEXEC_FILE_ON_CRASH),
            "kexec_file_load");
}

/* TEXT. Guests that start from one snapshot would otherwise draw the same random numbers. */
static void reseed(char **arguments)
{
    int pool = open_or_exit("/dev/urandom", O_WRONLY);
    require(write(pool, arguments[0], strlen(arguments[0])) > 0 && !ioctl(pool, RNDRESEEDCRNG),
            "reseeding");
}

/* It reads physical memory and arms kexec, so it must never run on a real machine by mistake. */
static bool is_in_lab_guest(void)
{
    char line[1024] = "";
    return read(open_or_exit("/proc/cmdline", O_RDONLY), line, sizeof line - 1) > 0 &&
           strstr(line, "pudica_guest=1");
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int arguments;
        void (*run)(char **);
    } commands[] = {
        {"launch", 3, launch},      {"physical", 2, print_physical}, {"control", 1, control},
        {"bridge", 1, bridge},      {"poll", 4, poll_pages},         {"sweep", 0, sweep_ram},
        {"vmcore", 0, save_vmcore}, {"arm", 3, load_capture_kernel}, {"pair", 2, launch_pair},
        {"reseed", 1, reseed},
    };
    for (size_t i = 0; is_in_lab_guest() && i < sizeof commands / sizeof commands[0]; i++) {
        if (argc >= 2 + commands[i].arguments && !strcmp(argv[1], commands[i].name)) {
            commands[i].run(argv + 2);
            return 0;
        }
    }
    fputs("this program runs only in Pudica's guest, at the lab's command\n", stderr);
    return 2;
}
