/* Function framing shared by the assembly files. */
#ifdef __KERNEL__
#include <linux/linkage.h>
#include <linux/objtool.h>
#else
#define RET ret
.section .note.GNU-stack, "", @progbits
#endif

.macro FUNCTION name
#ifdef __KERNEL__
    /* objtool cannot follow a switch of stacks, XBEGIN, or RBP used as data. */
    STACK_FRAME_NON_STANDARD \name
    .text
#else
    .section .text.\name, "ax", @progbits
#endif
    .p2align 5
    .globl \name
    .type \name, @function
\name:
.endm

.macro END_FUNCTION name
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
    RET
.endm
