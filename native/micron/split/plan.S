/* Room for the struct micron_plan. In C, the compiler would take its zeros for granted. */
    .section .rodata.micron_plan, "a", @progbits
    .p2align 4
    .globl micron_plan_v1
    .hidden micron_plan_v1
    .type micron_plan_v1, @object
micron_plan_v1:
    .zero 24 * 1024
    .size micron_plan_v1, . - micron_plan_v1

    .section .note.GNU-stack, "", @progbits
