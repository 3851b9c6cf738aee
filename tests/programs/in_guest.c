/* in_guest garbage|rights|breakpoints: probes the kernel module from inside the guest. */
#include <errno.h>
#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernel/ioctl.h"
#include "requests/requests.h"

#define PICK(...)                                                                                  \
    ((uint64_t[]){__VA_ARGS__})[(size_t)rand() % (sizeof((uint64_t[]){__VA_ARGS__}) / 8)]

static struct pudica_request request = {.header = {1, PUDICA_LIST_KEYS, .key_id = "k1024"}};
static struct pudica_reply reply;
static struct pudica_keyring keyring;

static void scramble(void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)data)[i] = (uint8_t)rand();
}

static uint64_t pointer(void *good, uint8_t *edge)
{
    uint64_t address = (uintptr_t)good;
    return rand() % 8 ? address : PICK(0, (uintptr_t)edge - 9, 0xffffffff81000000, ~(uint64_t)0);
}

/* Prints each errno that it met, and 0 for success. */
static void garbage(int device)
{
    static bool met[256];
    uint8_t *edge =
        (uint8_t *)mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) +
        4096;
    munmap(edge, 4096);
    for (int round = 0; round < 20000; round++) {
        scramble(request.body, 200);
        request.header.command = (uint8_t)(rand() % 10);
        request.header.hash = (uint8_t)(rand() % 7);
        request.header.mask_hash = (uint8_t)(rand() % 7);
        request.header.size = (uint32_t)PICK(0, 20, 32, 127, 128, 129, 2048, 2049, ~0u);
        request.header.salt_size = (uint32_t)PICK(0, 94, 95, ~0u);
        uint32_t size = request.header.size + sizeof request.header;
        struct mimosa_exchange exchange = {(uint32_t)PICK(1, 1, 1, 1, 1, 0, 2),
                                           (uint32_t)PICK(size, size, size, 0, 47, ~0u),
                                           (uint32_t)PICK(sizeof reply, sizeof reply, 0, 8, ~0u),
                                           rand() % 20 == 0,
                                           pointer(&request, edge),
                                           pointer(&reply, edge)};
        unsigned long command = rand() % 20 ? MIMOSA_EXCHANGE : _IOW(0xB9, 4 + rand() % 9, long);
        met[ioctl(device, command, pointer(&exchange, edge)) < 0 ? errno : 0] = true;
    }
    for (int round = 0; round < 500; round++) {
        scramble(keyring.keys, sizeof keyring.keys[0]);
        keyring.keys[0].key.bits = (uint32_t)PICK(0, 1024, 4096, 5120, ~0u);
        size_t one = sizeof keyring.keys[0];
        struct mimosa_unlock unlock = {(uint32_t)PICK(1, 1, 1, 9),
                                       (uint32_t)PICK(one, one, 0, 1, 64 * one, 65 * one, ~0u),
                                       pointer(keyring.keys, edge), pointer(request.body, edge)};
        if (ioctl(device, MIMOSA_UNLOCK, pointer(&unlock, edge)) == 0)
            exit(1);
        met[errno] = true;
    }
    for (int error = 0; error < 256; error++)
        if (met[error])
            printf("%d ", error);
}

static void try(int device, unsigned long command)
{
    struct mimosa_exchange call = {1, sizeof request.header, sizeof reply,
                                   0, (uintptr_t)&request,   (uintptr_t)&reply};
    printf("%s ", ioctl(device, command, &call) < 0 ? strerrorname_np(errno) : "ok");
}

static void rights(int device)
{
    try(open("/dev/mimosa", O_RDONLY), MIMOSA_EXCHANGE);
    if (setuid(1000) == 0)
        printf("%s ", open("/dev/mimosa", O_RDWR) < 0 ? strerrorname_np(errno) : "ok");
    try(device, MIMOSA_EXCHANGE);
    try(device, MIMOSA_UNLOCK);
    try(device, MIMOSA_LOCK);
}

static void breakpoints(void)
{
    struct perf_event_attr event = {.type = PERF_TYPE_BREAKPOINT,
                                    .size = sizeof event,
                                    .bp_type = HW_BREAKPOINT_W,
                                    .bp_addr = (uintptr_t)&reply,
                                    .bp_len = 1};
    printf("%s ",
           syscall(SYS_perf_event_open, &event, 0, -1, -1, 0) < 0 ? strerrorname_np(errno) : "ok");
    pid_t child = fork();
    if (child == 0 && ptrace(PTRACE_TRACEME, 0, 0, 0) == 0)
        _exit(raise(SIGSTOP));
    waitpid(child, NULL, 0);
    long first = offsetof(struct user, u_debugreg);
    printf("%lx ", ptrace(PTRACE_PEEKUSER, child, first, 0));
    printf("%s", ptrace(PTRACE_POKEUSER, child, first, &reply) < 0 ? strerrorname_np(errno) : "ok");
    kill(child, SIGKILL);
}

int main(int argc, char **argv)
{
    if (argc == 2 && !strcmp(argv[1], "garbage"))
        garbage(open("/dev/mimosa", O_RDWR));
    else if (argc == 2 && !strcmp(argv[1], "rights"))
        rights(open("/dev/mimosa", O_RDWR));
    else
        breakpoints();
    return 0;
}
