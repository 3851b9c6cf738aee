/* How a family ends: together, and with an error unless the program meant it. */
#ifndef PUDICA_ENDING_H
#define PUDICA_ENDING_H

#include <sys/types.h>

/* In the main process. Only the first family's microns are its children. */
void note_child(unsigned side, pid_t pid);
void forget_children(void);

/* From here on, the end of a micron stops the program, even between calls. */
void start_watching(void);

/* Stops, as a lane or door to the side has closed. */
_Noreturn void lose(unsigned side);

/* A function that this thread has called in a micron has called exit(). */
_Noreturn void follow_exit(int status);

/* In a micron. From here on, exit() runs only the handlers that are registered in it. */
void take_over_exit(void);

/* The family is ending. This returns only if the micron is to run its handlers first. */
void end_unless_in_good_order(void);

/* Runs them on a new thread, as they may hang while the program is killed. */
void start_exit(void);

#endif
