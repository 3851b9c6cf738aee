/* Function framing shared by the assembly files. */
.macro FUNCTION name
    .section .text.\name, "ax", @progbits
    .p2align 5
    .globl \name
    .type \name, @function
\name:
.endm

.macro END name
    .size \name, . - \name
.endm

.macro SAVE_REGISTERS
    .irp r, rbp, rbx, r12, r13, r14, r15
    push %\r
    .endr
.endm

.macro RESTORE_AND_RETURN
    .irp r, r15, r14, r13, r12, rbx, rbp
    pop %\r
    .endr
    ret
.endm

.section .note.GNU-stack, "", @progbits
