/*
 * Multiplication, squaring and reduction with MULX and the two carry chains of ADX.
 *
 * All three are built from one row: window += chunk * factor + addend, where the window is eight
 * limbs in r8..r15 and the chunk is eight limbs at rsi. The sum always fits nine limbs. Its lowest
 * limb retires to memory and that register takes the highest, so after eight rows the registers
 * are back in order.
 *
 *   rsi chunk    rcx factors    rdi running sum    rdx factor    rax, rbx product    rbp zero
 */
#include "asm.inc"

#define WINDOW %r8, %r9, %r10, %r11, %r12, %r13, %r14, %r15

/* Stack slots. */
#define BYTES 0(%rsp)      /* 8n */
#define FACTORS_END 8(%rsp)
#define SOURCE 16(%rsp)
#define SUM 24(%rsp)
#define LIMIT 32(%rsp)
#define OUT 40(%rsp)
#define INVERSE 48(%rsp)
#define CARRY 56(%rsp)
#define QUOTIENT 64        /* eight limbs */
#define FRAME 128

.macro TERM k, low, high
    mulx 8*\k(%rsi), %rax, %rbx
    adcx %rax, \low
    adox %rbx, \high
.endm

.macro LAST_TERM k, low, top
    mulx 8*\k(%rsi), %rax, \top
    adcx %rax, \low
    adox %rbp, \top
    adcx %rbp, \top
.endm

.macro UPPER_TERMS w0, w1, w2, w3, w4, w5, w6, w7
    TERM 1, \w1, \w2
    TERM 2, \w2, \w3
    TERM 3, \w3, \w4
    TERM 4, \w4, \w5
    TERM 5, \w5, \w6
    TERM 6, \w6, \w7
    LAST_TERM 7, \w7, \w0
.endm

.macro ROW i, w0, w1, rest:vararg
    mov 8*\i(%rcx), %rdx
    xor %ebp, %ebp
    adox 8*\i(%rdi), \w0
    TERM 0, \w0, \w1
    mov \w0, 8*\i(%rdi)
    UPPER_TERMS \w0, \w1, \rest
.endm

/* The factor is the quotient limb that makes the lowest limb zero. */
.macro QUOTIENT_ROW i, w0, w1, rest:vararg
    mov \w0, %rdx
    imul %rcx, %rdx
    xor %ebp, %ebp
    mov %rdx, QUOTIENT+8*\i(%rsp)
    TERM 0, \w0, \w1
    UPPER_TERMS \w0, \w1, \rest
.endm

.macro TRIANGLE_TERMS k, count, low, high, rest:vararg
    .if \k == \count - 1
    LAST_TERM \k, \low, \high
    .else
    TERM \k, \low, \high
    TRIANGLE_TERMS (\k+1), \count, \high, \rest
    .endif
.endm

/* Limb i of the chunk times the limbs below it. The rest of the window is still zero. */
.macro TRIANGLE_ROW i, w0, rest:vararg
    .if \i
    mov 8*\i(%rsi), %rdx
    xor %ebp, %ebp
    adox 8*\i(%rdi), \w0
    TRIANGLE_TERMS 0, \i, \w0, \rest
    mov \w0, 8*\i(%rdi)
    xor \w0, \w0
    .endif
.endm

.macro EIGHT row
    \row 0, %r8, %r9, %r10, %r11, %r12, %r13, %r14, %r15
    \row 1, %r9, %r10, %r11, %r12, %r13, %r14, %r15, %r8
    \row 2, %r10, %r11, %r12, %r13, %r14, %r15, %r8, %r9
    \row 3, %r11, %r12, %r13, %r14, %r15, %r8, %r9, %r10
    \row 4, %r12, %r13, %r14, %r15, %r8, %r9, %r10, %r11
    \row 5, %r13, %r14, %r15, %r8, %r9, %r10, %r11, %r12
    \row 6, %r14, %r15, %r8, %r9, %r10, %r11, %r12, %r13
    \row 7, %r15, %r8, %r9, %r10, %r11, %r12, %r13, %r14
.endm

/* One row for each factor from rcx to FACTORS_END. */
.macro ROWS
    cmp FACTORS_END, %rcx
    je 9f
8:  EIGHT ROW
    add $64, %rcx
    add $64, %rdi
    cmp FACTORS_END, %rcx
    jne 8b
9:
.endm

.macro CLEAR_WINDOW
    .irp w, WINDOW
    xor \w, \w
    .endr
.endm

.macro INTO_WINDOW operation, from
    .set offset, 0
    .irp w, WINDOW
    \operation offset(\from), \w
    .set offset, offset + 8
    .endr
.endm

.macro STORE_WINDOW to
    .set offset, 0
    .irp w, WINDOW
    mov \w, offset(\to)
    .set offset, offset + 8
    .endr
.endm

/* Zeroes the first \bytes of the sum. */
.macro CLEAR_SUM bytes
    pxor %xmm0, %xmm0
    xor %eax, %eax
7:  .irp offset, 0, 16, 32, 48
    movdqu %xmm0, \offset(%rdi,%rax)
    .endr
    add $64, %rax
    cmp \bytes, %rax
    jne 7b
.endm

.macro ENTER
    SAVE_REGISTERS
    sub $FRAME, %rsp
.endm

.macro LEAVE
    add $FRAME, %rsp
    RESTORE_AND_RETURN
.endm

/* (wide rdi, a rsi, b rdx, n rcx) */
FUNCTION pudica_adx_product
    ENTER
    shl $3, %rcx
    CLEAR_SUM %rcx
    mov %rdx, SOURCE
    add %rcx, %rdx
    mov %rdx, FACTORS_END
    add %rsi, %rcx
    mov %rcx, LIMIT
1:  mov %rdi, SUM
    mov SOURCE, %rcx
    CLEAR_WINDOW
    ROWS
    STORE_WINDOW %rdi
    mov SUM, %rdi
    add $64, %rdi
    add $64, %rsi
    cmp LIMIT, %rsi
    jne 1b
    LEAVE
END_FUNCTION pudica_adx_product

/* (wide rdi, a rsi, n rdx): each product of two different limbs once, doubled, plus the squares. */
FUNCTION pudica_adx_square
    ENTER
    shl $3, %rdx
    CLEAR_SUM %rdx
    mov %rdx, BYTES
    mov %rdi, OUT
    mov %rsi, SOURCE
    add %rsi, %rdx
    mov %rdx, FACTORS_END
1:  mov %rdi, SUM
    CLEAR_WINDOW
    EIGHT TRIANGLE_ROW
    lea 64(%rsi), %rcx
    add $64, %rdi
    ROWS
    STORE_WINDOW %rdi
    mov SUM, %rdi
    add $128, %rdi
    add $64, %rsi
    cmp FACTORS_END, %rsi
    jne 1b

    mov OUT, %rdi
    mov SOURCE, %rsi
    mov BYTES, %rcx
    xor %ebp, %ebp
2:  .irp i, 0, 1, 2, 3, 4, 5, 6, 7
    mov 8*\i(%rsi), %rdx
    mulx %rdx, %rax, %rbx
    mov 16*\i(%rdi), %r8
    mov 16*\i+8(%rdi), %r9
    adcx %r8, %r8
    adcx %r9, %r9
    adox %rax, %r8
    adox %rbx, %r9
    mov %r8, 16*\i(%rdi)
    mov %r9, 16*\i+8(%rdi)
    .endr
    /* LEA and JRCXZ leave both carries alone. */
    lea 64(%rsi), %rsi
    lea 128(%rdi), %rdi
    lea -64(%rcx), %rcx
    jrcxz 3f
    jmp 2b
3:  LEAVE
END_FUNCTION pudica_adx_square

/* (out rdi, wide rsi, prime rdx, n rcx, inverse r8) */
FUNCTION pudica_adx_reduce
    ENTER
    shl $3, %rcx
    mov %rcx, BYTES
    mov %rdi, OUT
    mov %rdx, SOURCE
    mov %r8, INVERSE
    movq $0, CARRY
    add %rcx, %rdx
    mov %rdx, FACTORS_END
    add %rsi, %rcx
    mov %rcx, LIMIT
    mov %rsi, %rdi
    /* Eight quotient limbs from the prime's first chunk; they then multiply its other limbs. */
1:  INTO_WINDOW mov, %rdi
    add $64, %rdi
    mov %rdi, SUM
    mov SOURCE, %rsi
    mov INVERSE, %rcx
    EIGHT QUOTIENT_ROW
    lea 64(%rsi), %rcx
    lea QUOTIENT(%rsp), %rsi
    ROWS
    mov CARRY, %rax
    neg %rax
    INTO_WINDOW adc, %rdi
    STORE_WINDOW %rdi
    adc %rbp, %rbp
    mov %rbp, CARRY
    mov SUM, %rdi
    cmp LIMIT, %rdi
    jne 1b

    /* Subtract carry * prime. MULX selects without touching the borrow. */
    mov %rbp, %rdx
    mov SOURCE, %rsi
    mov OUT, %rbp
    mov BYTES, %rcx
    shr $6, %rcx
    xor %eax, %eax
2:  .irp i, 0, 1, 2, 3, 4, 5, 6, 7
    mulx 8*\i(%rsi), %rax, %rbx
    mov 8*\i(%rdi), %r8
    sbb %rax, %r8
    mov %r8, 8*\i(%rbp)
    .endr
    lea 64(%rsi), %rsi
    lea 64(%rdi), %rdi
    lea 64(%rbp), %rbp
    dec %rcx
    jnz 2b
    LEAVE
END_FUNCTION pudica_adx_reduce
