/* Both are counted: one fault can bring in many pages, and a copy on write adds none to the RSS. */
#include "allowance.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../../service/service.h"

static size_t resident_pages(int statm)
{
    char text[64];
    size_t pages = 0;
    ssize_t size = pread(statm, text, sizeof text - 1, 0);
    text[size > 0 ? size : 0] = '\0';
    sscanf(text, "%*u %zu", &pages);
    return pages;
}

static size_t faults(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) ? 0 : (size_t)(usage.ru_minflt + usage.ru_majflt);
}

struct allowance allowance_open(size_t bytes)
{
    int statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    return (struct allowance){statm, resident_pages(statm) + bytes / PAGE, faults() + bytes / PAGE,
                              .is_spent = statm < 0};
}

bool allowance_is_spent(struct allowance *allowance)
{
    return allowance->is_spent = allowance->is_spent || faults() > allowance->most_faults ||
                                 resident_pages(allowance->statm) > allowance->most_resident;
}

void allowance_close(struct allowance *allowance)
{
    if (allowance->statm >= 0)
        close(allowance->statm);
}
