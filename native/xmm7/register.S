/* All code that runs while the master key is in XMM7, apart from the transaction. */
#include <sys/syscall.h>

#include "asm.inc"
#include "keeper.h"

#undef pudica_step

#define FUTEX_WAIT_PRIVATE 128
#define FUTEX_WAKE_PRIVATE 129

.macro FUTEX operation, value
    lea KEEPER_TURN(%rbx), %rdi
    mov $\operation, %esi
    mov $\value, %edx
    xor %r10d, %r10d
    mov $SYS_futex, %eax
    syscall
.endm

/* (keeper rdi): a thread's whole life. */
FUNCTION keeper_run
    push %rbx
    mov %rdi, %rbx
    mov pudica_vault(%rip), %rax
    movdqa (%rax), %xmm7
1:  movl $WORKERS_TURN, KEEPER_TURN(%rbx)
    FUTEX FUTEX_WAKE_PRIVATE, 1
2:  FUTEX FUTEX_WAIT_PRIVATE, WORKERS_TURN
    cmpl $WORKERS_TURN, KEEPER_TURN(%rbx)
    je 2b
    mov KEEPER_WORKSPACE(%rbx), %rdi
    mov KEEPER_JOB(%rbx), %rsi
    call keeper_transact
    mov %rax, KEEPER_OUTCOME(%rbx)
    jmp 1b
END_FUNCTION keeper_run

/* Not every compiler can reserve XMM7, so the key waits on the workspace's stack, which is wiped. */
FUNCTION keeper_step
    sub $24, %rsp
    movdqa %xmm7, (%rsp)
    call pudica_step
    movdqa (%rsp), %xmm7
    add $24, %rsp
    RET
END_FUNCTION keeper_step

FUNCTION pudica_host_master_key
    movdqa %xmm7, %xmm0
    RET
END_FUNCTION pudica_host_master_key
