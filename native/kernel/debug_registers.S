/* In assembly, so that no compiler can leave a copy of the master key in a register or a frame. */
#include "../core/asm.inc"

/* (values rdi); interrupts are off. */
FUNCTION mimosa_write_debug_registers
    .irp i, 0, 1, 2
    mov 8*\i(%rdi), %rax
    mov %rax, %db\i
    .endr
    RET
END_FUNCTION mimosa_write_debug_registers

/* Only ever inside a transaction. */
FUNCTION pudica_host_master_key
    mov %db0, %rax
    movq %rax, %xmm0
    mov %db1, %rax
    movq %rax, %xmm1
    punpcklqdq %xmm1, %xmm0
    RET
END_FUNCTION pudica_host_master_key
