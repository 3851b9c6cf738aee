/* A 32-bit program that only waits. It needs no 32-bit C library. */
__asm__(".globl _start\n_start: mov $29, %eax\n int $0x80\n jmp _start");
