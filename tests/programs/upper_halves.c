/* Stops for its tracer twice, and prints YMM3 after each: first unused, and then set. */
#include <stdint.h>
#include <stdio.h>

int main(void)
{
    uint64_t first[4], second[4] = {1, 2, 3, 4};
    __asm__ volatile("vzeroall; int3; vmovdqu %%ymm3, %0;"
                     "vmovdqu %1, %%ymm3; int3; vmovdqu %%ymm3, %1"
                     : "=m"(first), "+m"(second));
    printf("%lu %lu %lu %lu\n", first[0], first[1], first[2], first[3]);
    printf("%lu %lu %lu %lu\n", second[0], second[1], second[2], second[3]);
    return 0;
}
