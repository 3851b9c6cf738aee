#ifndef PUDICA_SANDBOX_H
#define PUDICA_SANDBOX_H

/* No core files, and no debugger or reader that is not privileged. */
void sandbox_refuse_dumps(void);

/* From here on, a system call that serving does not need kills the process, in any thread. */
void sandbox_enter(void);

#endif
