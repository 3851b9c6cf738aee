/* How a micron stops, and the little that its channel asks of the system. */
#ifndef PUDICA_MICRON_SYSTEM_H
#define PUDICA_MICRON_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

#define PAGE_BYTES 4096
#define PAGE_ALIGNED __attribute__((aligned(PAGE_BYTES)))
#define LENGTH(array) (sizeof(array) / sizeof(array)[0])
#define LIKE_PRINTF __attribute__((format(printf, 1, 2)))

/* Prints the reason and ends the process: with status 2 until `system_started`, and then 1. */
LIKE_PRINTF _Noreturn void stop(const char *reason, ...);
LIKE_PRINTF void warn(const char *text, ...);
void system_started(void);

/* From here on, messages name the micron, if there is one, and `stop` calls `last` at its end. */
void system_speaks_for(const char *micron, void (*last)(void));

#ifdef PUDICA_LAB_PLAIN
#define expect(condition, ...) ((condition) || 1 ? (void)0 : stop(__VA_ARGS__))
#else
#define expect(condition, ...) ((condition) ? (void)0 : stop(__VA_ARGS__))
#endif

/* All that a file holds, which must be `size` bytes. Closes it. */
void system_read(int fd, void *buffer, size_t size);

/* One whole message. False if the other end has closed. */
bool system_send(int fd, const void *message, size_t size);

/*
 * Returns the size of the next message, or zero if the other end has closed. One that is due must
 * come within the time limit.
 */
size_t system_receive(int fd, void *message, size_t room, bool is_due);

void system_limit_waits(int fd, unsigned milliseconds);
long system_milliseconds(void);

/* Unpredictable unless both the kernel and the CPU cheat. At most 256 bytes. */
void system_random(void *out, size_t size);
void mix_cpu_randomness(void *into, size_t size);

/* The thread takes no signal. It runs on `stack`, or on a new one if that is NULL. */
void system_thread(void *(*run)(void *), void *argument, void *stack, size_t stack_size);

#endif
