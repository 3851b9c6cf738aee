/* A micron's own thread. It gives each new lane a thread, and ends the micron with its family. */
#ifndef PUDICA_DOORMAN_H
#define PUDICA_DOORMAN_H

/* Sets what signals do in a micron. Its threads start with the calling thread's mask. */
void doorman_init(void);

void start_doorman(void);
_Noreturn void be_doorman(void);

#endif
