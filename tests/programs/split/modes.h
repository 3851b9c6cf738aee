/* The first argument names the function to run. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MODE(name)                                                                                 \
    if (!strcmp(argv[1], #name))                                                                   \
    return name(), 0
#define REQUIRE(condition) ((condition) ? (void)0 : (printf("line %d fails\n", __LINE__), exit(99)))
