/* How this CPU lays out an XSAVE area. Intel and AMD differ. */
#include <cpuid.h>

#include "hooks.h"

/* Returns a component's offset in the standard format, or 0 if the kernel has not enabled it. */
EXPORT unsigned pudica_xsave_offset(unsigned component)
{
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE))
        return 0;
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    if (!(eax >> component & 1) || !__get_cpuid_count(0xd, component, &eax, &ebx, &ecx, &edx))
        return 0;
    return ebx;
}
