/*
 * What the program shares with the modelled processor and its operating system.
 * targets/processor/abi.py has the same numbers.
 */
#ifndef PUDICA_ENCLAVE_ABI_H
#define PUDICA_ENCLAVE_ABI_H

/* The processor's own instructions are HLT, one of these, and the number of a general register. */
#define OP_XENTR 1   /* enter the compartment at R11; XMM15 gets its register key */
#define OP_LANDING 2 /* the only instruction at which it may be entered */
#define OP_XEXIT 3   /* leave for R11; XMM15 becomes the register key */
#define OP_XMVTN 4   /* give the register to the null compartment */
#define OP_XMVFN 5   /* take it from there */
#define OP_XRANDOM 6 /* random bits into XMM15 */

/* In a compartment, each load and store is a secure one unless it has this prefix. */
#define PLAIN ".byte 0x3e; "

#define CALL_ALLOCATE 1
#define CALL_RECEIVE 2
#define CALL_SEND 3
#define CALL_FORK 4
#define CALL_NOTHING 5
#define CALL_SIGNAL_RETURN 6

/* What the program is started to do. */
#define TASK_FINE 0       /* serve, and enter the compartment for each request */
#define TASK_COARSE 1     /* serve from inside it, and leave for each system call */
#define TASK_FORK 2       /* fork, and then likewise in both processes */
#define TASK_CALLS 3      /* make empty system calls */
#define TASK_FAULTS 4     /* fault, and have the signal handler skip the instruction */
#define TASK_OPEN_CALLS 5 /* make empty system calls, and never enter the compartment */

#define SAVED_REGISTERS 35
#define SAVED_RIP 32
#define STACK_SIZE 4096

#endif
