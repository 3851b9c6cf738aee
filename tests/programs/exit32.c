/* A 32-bit program that only exits. It needs no 32-bit C library. */
__asm__(".globl _start\n_start: mov $252, %eax\n xor %ebx, %ebx\n int $0x80");
