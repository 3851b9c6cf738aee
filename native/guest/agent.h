/* The lab's hands inside its guest. Its readers know no key: searches happen on the host. */
#ifndef PUDICA_AGENT_H
#define PUDICA_AGENT_H

#include <stdbool.h>
#include <stddef.h>

/* Exits with the cause unless `condition` holds. */
void require(bool condition, const char *what);
int open_or_exit(const char *path, int flags);

/* Each takes the arguments after its name. */
void control(char **arguments);
void bridge(char **arguments);
void launch(char **arguments);
void launch_pair(char **arguments);
void print_physical(char **arguments);
void poll_pages(char **arguments);
void sweep_ram(char **arguments);
void save_vmcore(char **arguments);

#endif
