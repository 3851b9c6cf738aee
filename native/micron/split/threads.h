/* A micron's threads, as the handler of its system calls sees them. */
#ifndef PUDICA_THREADS_H
#define PUDICA_THREADS_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <ucontext.h>

#define THREAD_BOOKS_SIZE (128 * 1024)

/* The runtime's two signals, which no thread may block or handle. */
#define PAUSE_SIGNAL (NSIG - 1)
#define RESERVED_SIGNALS ((uint64_t)1 << (SIGSYS - 1) | (uint64_t)1 << (PAUSE_SIGNAL - 1))

/* Takes THREAD_BOOKS_SIZE bytes of zeros in ordinary memory. */
void threads_init(void *memory);

/* The lock on the threads and the mappings. It holds the program's signals back until the
   handler returns. */
void threads_lock(void);
void threads_unlock(void);

/* Under the lock, so that a fork copies the memory of one moment. */
void threads_pause_others(void);
void threads_resume_others(void);
void threads_forget_others(void);

/* Whether the calling thread has been paused since it last asked. */
bool thread_was_paused(void);

/* These stand in for clone, exit and futex. */
long start_thread(const long arguments[6], const mcontext_t *caller);
long end_thread(const long arguments[6]);
long use_futex(const long arguments[6]);

#endif
