#include "system.h"

#include <cpuid.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "gate.h"
#include "results.h"

#define RDRAND_TRIES 100
#define TOO_LATE "a message was not acknowledged in time"

bool cpu_lacks_xsave;
static int stop_status = 2;
static const char *speaker;
static void (*last_act)(void);
static long patience;

static void say(const char *kind, const char *format, va_list values)
{
    char start[96], text[512];
    snprintf(start, sizeof start,
             speaker ? "pudica: %s: in the micron '%s', " : "pudica: %s: ", kind, speaker);
    vsnprintf(text, sizeof text, format, values);
    struct iovec line[] = {{start, strlen(start)}, {text, strlen(text)}, {"\n", 1}};
    gate(SYS_writev, (long[6]){STDERR_FILENO, (long)line, LENGTH(line)});
}

void warn(const char *text, ...)
{
    va_list values;
    va_start(values, text);
    say("warning", text, values);
    va_end(values);
}

void stop(const char *reason, ...)
{
    static bool is_stopping;
    /* The last act makes other threads find things wrong too, and the first cause is the one. */
    if (last_act && __atomic_test_and_set(&is_stopping, __ATOMIC_ACQ_REL))
        sleep(2);
    va_list values;
    va_start(values, reason);
    say("stopped", reason, values);
    va_end(values);
    if (last_act)
        last_act();
    for (;;)
        gate(SYS_exit_group, (long[6]){__atomic_load_n(&stop_status, __ATOMIC_RELAXED)});
}

void system_started(void)
{
    __atomic_store_n(&stop_status, 1, __ATOMIC_RELAXED);
}

void system_speaks_for(const char *micron, void (*last)(void))
{
    speaker = micron;
    last_act = last;
}

void system_read(int fd, void *buffer, size_t size)
{
    char excess;
    expect(SYSTEM(read, fd, buffer, size) == (long)size && SYSTEM(read, fd, &excess, 1) == 0 &&
               !SYSTEM(close, fd),
           "what was handed over at start-up has the wrong size");
}

long system_milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

struct wait {
    long interrupted_at, spent;
};

/*
 * A signal starts the kernel's time limit again, so a stream of them is timed here. A long stretch
 * counts for little, as the whole program may have been stopped during it.
 */
static bool is_interrupted(long result, struct wait *wait, bool is_due)
{
    if (result != -EINTR)
        return result == -EAGAIN && !is_due;
    if (is_due && patience) {
        long now = system_milliseconds(), stretch = now - wait->interrupted_at;
        wait->spent += stretch < patience / 4 ? stretch : patience / 4;
        wait->interrupted_at = now;
        expect(wait->spent < 2 * patience, TOO_LATE);
    }
    return true;
}

static size_t transferred(long result)
{
    if (result == -EPIPE || result == -ECONNRESET)
        return 0;
    expect(result != -EAGAIN, TOO_LATE);
    expect(result >= 0, "the channel's socket failed: %s", strerrordesc_np((int)-result));
    return (size_t)result;
}

bool system_send(int fd, const void *message, size_t size)
{
    long result;
    struct wait wait = {0};
    do
        result = SYSTEM(sendto, fd, message, size, MSG_NOSIGNAL);
    while (is_interrupted(result, &wait, patience));
    size_t sent = transferred(result);
    expect(!sent || sent == size, "a message has the wrong size");
    return sent;
}

size_t system_receive(int fd, void *message, size_t room, bool is_due)
{
    long result;
    struct wait wait = {0};
    do /* With MSG_TRUNC the result shows a message that is too long. */
        result = SYSTEM(recvfrom, fd, message, room, MSG_TRUNC);
    while (is_interrupted(result, &wait, is_due));
    size_t size = transferred(result);
    expect(size <= room, "a message has the wrong size");
    return size;
}

void system_limit_waits(int fd, unsigned milliseconds)
{
    struct timeval limit = {milliseconds / 1000, milliseconds % 1000 * 1000};
    patience = milliseconds;
    expect(!SYSTEM(setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) &&
               !SYSTEM(setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit),
           "cannot set the channel's time limit");
}

__attribute__((constructor(101))) static void require_instructions(void)
{
    unsigned eax, ebx, ecx = 0, edx, needed = bit_AES | bit_SSSE3 | bit_RDRND;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    if ((ecx & needed) != needed)
        stop("a micron needs a CPU with AES-NI and RDRAND");
    cpu_lacks_xsave = !(ecx & bit_OSXSAVE);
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

void mix_cpu_randomness(void *into, size_t size)
{
    uint64_t word = 0;
    for (size_t i = 0; i < size; i++, word >>= 8) {
        if (i % sizeof word == 0)
            word = cpu_random();
        ((uint8_t *)into)[i] ^= (uint8_t)word;
    }
}

void system_random(void *out, size_t size)
{
    expect(SYSTEM(getrandom, out, size, 0) == (long)size, "getrandom failed");
    mix_cpu_randomness(out, size);
}

void system_thread(void *(*run)(void *), void *argument, void *stack, size_t stack_size)
{
    sigset_t all, previous;
    pthread_attr_t attributes;
    pthread_t thread;
    sigfillset(&all);
    if (pthread_attr_init(&attributes) ||
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED) ||
        (stack ? pthread_attr_setstack(&attributes, stack, stack_size)
               : pthread_attr_setstacksize(&attributes, stack_size)) ||
        pthread_sigmask(SIG_BLOCK, &all, &previous) ||
        pthread_create(&thread, &attributes, run, argument) ||
        pthread_sigmask(SIG_SETMASK, &previous, NULL))
        stop("cannot start a thread: see `ulimit -l` and `ulimit -u`");
    pthread_attr_destroy(&attributes);
}
