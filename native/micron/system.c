#include "system.h"

#include <cpuid.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define RDRAND_TRIES 100

static int stop_status = 2;

static void say(const char *prefix, const char *text)
{
    struct iovec line[] = {
        {(char *)prefix, strlen(prefix)}, {(char *)text, strlen(text)}, {"\n", 1}};
    ssize_t unused = writev(STDERR_FILENO, line, 3);
    (void)unused;
}

void warn(const char *text)
{
    say("pudica: warning: ", text);
}

void stop(const char *reason)
{
    say("pudica: stopped: ", reason);
    _exit(__atomic_load_n(&stop_status, __ATOMIC_RELAXED));
}

void system_started(void)
{
    __atomic_store_n(&stop_status, 1, __ATOMIC_RELAXED);
}

void system_read(int fd, void *buffer, size_t size)
{
    char excess;
    expect(read(fd, buffer, size) == (ssize_t)size && read(fd, &excess, 1) == 0 && !close(fd),
           "what was handed over at start-up has the wrong size");
}

static bool transferred(ssize_t result, size_t size)
{
    if (result == 0 || (result == -1 && (errno == EPIPE || errno == ECONNRESET)))
        return false;
    expect(result != -1 || errno != EAGAIN, "a message was not acknowledged in time");
    expect(result != -1, "the channel's socket failed");
    expect(result == (ssize_t)size, "a message has the wrong size");
    return true;
}

bool system_send(int fd, const void *message, size_t size)
{
    ssize_t result;
    do
        result = send(fd, message, size, MSG_NOSIGNAL);
    while (result == -1 && errno == EINTR);
    return transferred(result, size);
}

bool system_receive(int fd, void *message, size_t size)
{
    ssize_t result;
    do /* With MSG_TRUNC the result shows a message that is too long. */
        result = recv(fd, message, size, MSG_TRUNC);
    while (result == -1 && errno == EINTR);
    return transferred(result, size);
}

void system_limit_waits(int fd, unsigned milliseconds)
{
    struct timeval limit = {milliseconds / 1000, milliseconds % 1000 * 1000};
    expect(!setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) &&
               !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit),
           "cannot set the channel's time limit");
}

__attribute__((constructor)) static void require_instructions(void)
{
    unsigned eax, ebx, ecx = 0, edx, needed = bit_AES | bit_SSSE3 | bit_RDRND;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    if ((ecx & needed) != needed)
        stop("the micron needs a CPU with AES-NI and RDRAND");
}

static uint64_t cpu_random(void)
{
    for (int try = 0; try < RDRAND_TRIES; try++) {
        uint64_t word;
        bool valid;
        __asm__ volatile("rdrand %0" : "=r"(word), "=@ccc"(valid));
        if (valid)
            return word;
    }
    stop("RDRAND keeps failing");
}

void system_random(void *out, size_t size)
{
    /* Not libc's getrandom, which may map memory, and the sandbox allows none. */
    expect(syscall(SYS_getrandom, out, size, 0) == (long)size, "getrandom failed");
    uint64_t word = 0;
    for (size_t i = 0; i < size; i++, word >>= 8) {
        if (i % sizeof word == 0)
            word = cpu_random();
        ((uint8_t *)out)[i] ^= (uint8_t)word;
    }
}

void system_thread(void *(*run)(void *), void *argument, void *stack, size_t stack_size)
{
    sigset_t all, previous;
    pthread_attr_t attributes;
    pthread_t thread;
    sigfillset(&all);
    if (pthread_attr_init(&attributes) ||
        (stack ? pthread_attr_setstack(&attributes, stack, stack_size)
               : pthread_attr_setstacksize(&attributes, stack_size)) ||
        pthread_sigmask(SIG_BLOCK, &all, &previous) ||
        pthread_create(&thread, &attributes, run, argument) ||
        pthread_sigmask(SIG_SETMASK, &previous, NULL))
        stop("cannot start a thread");
    pthread_attr_destroy(&attributes);
}
