#ifndef PUDICA_INTERCEPTION_H
#define PUDICA_INTERCEPTION_H

#include <stdint.h>

/* From here on, every system call of the process is checked, and must be of these classes. */
void intercept_system_calls(uint32_t classes);

#endif
