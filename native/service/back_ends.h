/* The core's back ends as a program in user space sees them: by name, and in CPUID. */
#ifndef PUDICA_BACK_ENDS_H
#define PUDICA_BACK_ENDS_H

#include <cpuid.h>
#include <string.h>

#include "../core/back_end.h"

#define XCR0_AVX512 0xe6u /* the system saves XMM, YMM, the masks, and all of ZMM */

static inline const char *back_end_name(enum pudica_back_end back_end)
{
    static const char names[][sizeof "portable"] = {PUDICA_BACK_END_NAMES};
    return names[back_end];
}

/* PUDICA_BACK_ENDS if none has that name. */
static inline enum pudica_back_end back_end_named(const char *name)
{
    enum pudica_back_end each = PUDICA_PORTABLE;
    while (each < PUDICA_BACK_ENDS && strcmp(name, back_end_name(each)))
        each++;
    return each;
}

/* The fastest that the CPU and the system say they can run. */
static inline enum pudica_back_end back_end_listed(void)
{
    const unsigned adx = bit_ADX | bit_BMI2, ifma = bit_AVX512F | bit_AVX512IFMA;
    unsigned eax, ebx = 0, ecx, edx;
    __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
    if ((ebx & adx) != adx)
        return PUDICA_PORTABLE;
    if ((ebx & ifma) != ifma || !__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE))
        return PUDICA_ADX;
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return (eax & XCR0_AVX512) == XCR0_AVX512 ? PUDICA_IFMA : PUDICA_ADX;
}

#endif
