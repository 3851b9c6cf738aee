/* System calls whose results are checked before use, by the table in system_calls.def. */
#ifndef PUDICA_RESULTS_H
#define PUDICA_RESULTS_H

#include <sys/syscall.h>

#ifndef SYS_memfd_secret
#define SYS_memfd_secret 447
#endif

/*
 * Makes a call of the table. An error is its negated number. A result that the call cannot truly
 * have stops the process.
 */
long checked_call(long number, const long arguments[6]);

#define SYSTEM(name, ...) SYSTEM_PADDED(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define SYSTEM_PADDED(number, a, b, c, d, e, f, ...)                                               \
    checked_call(number, (long[]){(long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)})

/* Returns its name, or NULL if the table lacks it. */
const char *call_name(long number);

/* From here on, a new descriptor must not be an open one. Every `close` must then be checked. */
void follow_descriptors(void);

#endif
