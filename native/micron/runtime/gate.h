/* What the runtime needs in assembly. */
#ifndef PUDICA_GATE_H
#define PUDICA_GATE_H

/* Makes a system call, unchecked. An error is its negated number. */
long gate(long number, const long arguments[6]);

/* The address after the gate's SYSCALL, by which a seccomp filter knows it. */
extern const char gate_return[];

/* What a new thread or child finds at the top of the stack that `gate` was given for it. */
struct birth {
    void (*resume)(void); /* always gate_resume */
    long rdi, rsi, rdx, r8, r9, r10, rbx, rbp, r12, r13, r14, r15, rip;
};
void gate_resume(void);

/* Zeroes every register that a function may leave changed: general, x87, vector and mask. */
void wipe_registers(void);
extern _Bool cpu_lacks_xsave __attribute__((visibility("hidden"))); /* and so AVX */

#endif
