/*
 * The transaction and its wipe, in assembly so that no optimiser can move or drop any of it.
 * The lab's controls are built with PUDICA_LAB_NO_TSX or PUDICA_LAB_NO_WIPE.
 */
#include "asm.inc"
#ifndef PUDICA_STACK_SIZE /* the runtime of `pudica cc` has a workspace of its own */
#include "workspace.h"
#endif

.macro BEGIN aborted
#ifndef PUDICA_LAB_NO_TSX
    xbegin \aborted
    /* Emulators without RTM run XBEGIN as a move, and would go on unprotected. */
    xtest
    jz \aborted
#endif
.endm

.macro COMMIT
#ifndef PUDICA_LAB_NO_TSX
    xend
#endif
.endm

/* (workspace rdi, job rsi) */
FUNCTION pudica_transact
    SAVE_REGISTERS
    mov %rdi, %rbx
    mov %rsp, %rbp
    BEGIN 2f
    lea PUDICA_STACK_SIZE(%rbx), %rsp
    call pudica_step
    mov %rbp, %rsp
    mov %eax, %eax

#ifndef PUDICA_LAB_NO_WIPE
    .irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    pxor %xmm\i, %xmm\i
    .endr
    lea PUDICA_WORKSPACE_SIZE(%rbx), %rcx
#ifdef PUDICA_SCALAR_SIZE
    /* The step has written this word itself, and goes by it too. */
    cmpl $2, PUDICA_BACK_END_AT(%rbx)
    jae 1f
    sub $PUDICA_WORKSPACE_SIZE - PUDICA_SCALAR_SIZE, %rcx
#endif
1:  .irp offset, 0, 16, 32, 48, 64, 80, 96, 112
    movdqa %xmm0, \offset(%rbx)
    .endr
    add $128, %rbx
    cmp %rcx, %rbx
    jne 1b
    /* The step has put the other general registers back as they were. This also resets flags. */
    .irp r, ecx, edx, esi, edi, r8d, r9d, r10d, r11d
    xor %\r, %\r
    .endr
#endif

    COMMIT
    RESTORE_AND_RETURN
2:  mov %eax, %eax
    bts $32, %rax
    RESTORE_AND_RETURN
END_FUNCTION pudica_transact

FUNCTION pudica_try_commit
    BEGIN 1f
    COMMIT
    mov $1, %eax
    RET
1:  xor %eax, %eax
    RET
END_FUNCTION pudica_try_commit
