#include "asm.inc"

/* It leaves the stack alone, so after a clone the child's RET takes a struct birth. */
FUNCTION gate
    .cfi_startproc
    mov %rdi, %rax
    mov 0(%rsi), %rdi
    mov 16(%rsi), %rdx
    mov 24(%rsi), %r10
    mov 32(%rsi), %r8
    mov 40(%rsi), %r9
    mov 8(%rsi), %rsi
    syscall
    .globl gate_return
    .hidden gate_return
gate_return:
    RET
    .cfi_endproc
END_FUNCTION gate

FUNCTION gate_resume
    .irp r, rdi, rsi, rdx, r8, r9, r10, rbx, rbp, r12, r13, r14, r15
    pop %\r
    .endr
    RET
END_FUNCTION gate_resume

#define X87_TO_AVX512 0xe7

/* XRSTOR resets whichever of these the CPU has. The rounding modes are the caller's, and stay. */
FUNCTION wipe_registers
    .cfi_startproc
    stmxcsr -4(%rsp)
    fnstcw -8(%rsp)
    mov $X87_TO_AVX512, %eax
    xor %edx, %edx
    cmpb $0, cpu_lacks_xsave(%rip)
    je 1f
    fxrstor64 initial_state(%rip)
    jmp 2f
1:  xrstor initial_state(%rip)
2:  ldmxcsr -4(%rsp)
    fldcw -8(%rsp)
    .irp r, eax, ecx, esi, edi, r8d, r9d, r10d, r11d
    xor %\r, %\r
    .endr
    RET
    .cfi_endproc
END_FUNCTION wipe_registers

    .section .rodata
    .p2align 6
initial_state:
    .zero 4096
