/*
 * The ways into and out of the compartment (XOMOS 5.5 and 5.7), and the code outside it.
 * Leaving clears every register that was not moved to the null compartment, so callers save all.
 */
#include "abi.h"
#include "asm.inc"

#define RAX 0
#define RSP 4
#define RSI 6
#define RDI 7

.macro OWN operation, register=0
    .byte 0xf4, \operation, \register
.endm

.macro ENTER_AT target
    lea \target(%rip), %r11
    OWN OP_XENTR
.endm

.macro LAND_WITH registers:vararg
    OWN OP_LANDING
    .irp r, \registers
    OWN OP_XMVFN, \r
    .endr
.endm

.macro LEAVE_WITH target, registers:vararg
    lea \target(%rip), %r11
    .irp r, \registers
    OWN OP_XMVTN, \r
    .endr
    OWN OP_XEXIT
.endm

/* XOM lets the system enter as often as it likes, also with more threads, and each stack is for one. */
.macro TAKE lock, if_taken
    mov $1, %eax
    xchg %eax, \lock(%rip)
    dec %eax
    jz \if_taken
.endm

.macro OUTSIDE name, section=.open_text
    .section \section, "ax", @progbits
    .globl \name
    .hidden \name
\name:
.endm

.macro SIZED name
    .size \name, . - \name
.endm

/* The program's own code outside the compartment. (task rdi) */
OUTSIDE start
    lea open_stack+STACK_SIZE(%rip), %rsp
    mov $CALL_ALLOCATE, %eax
    syscall
    cmp $TASK_OPEN_CALLS, %edi
    je 3f
    cmp $TASK_FINE, %edi
    jne 2f
1:  call library_receive
    mov %rax, %rsi
    mov $TASK_FINE, %edi
    call 2f
    mov %rax, %rdi
    call library_send
    jmp 1b
3:  call library_nothing
    jmp 3b
2:  ENTER_AT entry
after_entry:
    ret
call_outside:
    call *%rax
    ENTER_AT back_from_library
SIZED start

/* The kernel starts a handler here, with the registers of the trap in `signal_context`. */
OUTSIDE signal_start
    ENTER_AT signal_entry
after_signal:
    mov $CALL_SIGNAL_RETURN, %eax
    syscall
SIZED signal_start

/* The shared library. The system supplies it, unencrypted, so none of its results is trusted. */
.macro LIBRARY name, number
OUTSIDE library_\name, .library
    mov $\number, %eax
    syscall
    ret
SIZED library_\name
.endm
LIBRARY receive, CALL_RECEIVE
LIBRARY send, CALL_SEND
LIBRARY fork, CALL_FORK
LIBRARY nothing, CALL_NOTHING

/* (task rdi, size of the request rsi). Returns the size of the reply, or zero while it is busy. */
FUNCTION entry
    LAND_WITH RDI, RSI, RSP
    TAKE private_stack_lock, 1f
    mov %rsp, outer_stack_pointer(%rip)
    lea private_stack+STACK_SIZE(%rip), %rsp
    call run_task
    mov outer_stack_pointer(%rip), %rsp
    movl $0, private_stack_lock(%rip)
1:  OWN OP_XRANDOM /* so that no register which was sealed earlier can be restored */
    LEAVE_WITH after_entry, RAX, RSP
END_FUNCTION entry

/* (function rdi, its argument rsi) */
FUNCTION call_library
    SAVE_REGISTERS
    mov %rsp, inner_stack_pointer(%rip)
    mov outer_stack_pointer(%rip), %rsp
    mov %rdi, %rax
    mov %rsi, %rdi
    OWN OP_XRANDOM
    LEAVE_WITH call_outside, RAX, RDI, RSP
back_from_library:
    LAND_WITH RAX
    xor %esp, %esp
    xchg %rsp, inner_stack_pointer(%rip) /* a second return finds no stack */
    RESTORE_AND_RETURN
END_FUNCTION call_library

FUNCTION signal_entry
    OWN OP_LANDING
    movdqa %xmm15, %xmm0
    OWN OP_XRANDOM
    TAKE signal_stack_lock, 1f
    lea signal_stack+STACK_SIZE(%rip), %rsp
    call handle_signal
    movdqa %xmm0, %xmm15
    movl $0, signal_stack_lock(%rip)
1:  lea after_signal(%rip), %r11
    OWN OP_XEXIT
END_FUNCTION signal_entry

FUNCTION fault_site
1:  ud2
    jmp 1b
END_FUNCTION fault_site

.macro SPACE name, size, section
    .section \section, "aw", @nobits
    .p2align 7
\name:
    .skip \size
SIZED \name
.endm
SPACE open_stack, STACK_SIZE, .bss.open
SPACE private_stack, STACK_SIZE, .bss
SPACE signal_stack, STACK_SIZE, .bss
SPACE private_stack_lock, 4, .bss
SPACE signal_stack_lock, 4, .bss
SPACE outer_stack_pointer, 8, .bss
SPACE inner_stack_pointer, 8, .bss
/* Where the processors that hide the registers in memory put them. */
SPACE saved_state, (16 * SAVED_REGISTERS), .bss.saved_state
