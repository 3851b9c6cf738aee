/*
 * System calls whose results are checked before use. A result that the call cannot truly have
 * stops the process, as does any failure (Panoply IV-B).
 */
#ifndef PUDICA_MICRON_SYSTEM_H
#define PUDICA_MICRON_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

/* Prints the reason and ends the process: with status 2 until `system_started`, and then 1. */
_Noreturn void stop(const char *reason);
void system_started(void);
void warn(const char *text);

static inline void expect(bool condition, const char *otherwise)
{
#ifdef PUDICA_LAB_PLAIN
    (void)condition, (void)otherwise;
#else
    if (!condition)
        stop(otherwise);
#endif
}

/* All that a file holds, which must be `size` bytes. Closes it. */
void system_read(int fd, void *buffer, size_t size);

/* One whole message each. False if the other end has closed. */
bool system_send(int fd, const void *message, size_t size);
bool system_receive(int fd, void *message, size_t size);

void system_limit_waits(int fd, unsigned milliseconds);

/* Unpredictable unless both the kernel and the CPU cheat. At most 256 bytes. */
void system_random(void *out, size_t size);

/* The thread takes no signal. It runs on `stack`, or on a new one if that is NULL. */
void system_thread(void *(*run)(void *), void *argument, void *stack, size_t stack_size);

#endif
