/*
 * The vector kernels of pair.h, unrolled for each size of key: they have no branch, and every
 * address is an argument plus a constant.
 *
 *   rdi field    rsi out    rdx a, or the table    rcx b, or the choice    rax constants
 */
#include "asm.inc"
#include "evex.inc"
#include "pair.h"

/* The assembler's variables. */
#define LIMBS .Llimbs
#define VECTORS .Lvectors
#define HAS_U .Lhas_u
#define SQUARE .Lsquare
#define ROW .Lrow
#define J .Lj
#define HIGH .Lhigh
#define LOW .Llow

/*
 * Column j of the two accumulators, after `row` limbs were dropped. T is the sum. U keeps the
 * products of a and b off T's chain of dependencies; a squaring counts it twice. Long keys have no
 * registers for U, and need it less.
 */
#define T(row, j) (16 + ((row) + (j)) % VECTORS)
#define U(row, j) (T(row, j) + VECTORS)
#define DIGIT(row) (26 + (row) % 2)
#define QUOTIENT(row) (28 + (row) % 2)
#define SPARE 30
#define ZERO 31

#define VECTOR(j) (64 * (j))
#define SCALED(j) (PUDICA_PAIR_SCALED + VECTOR(j))
#define SLOT_OF_LIMB(i) (VECTOR((i) % VECTORS) + (i) / VECTORS * 16)

#define LIMB_MASKS VECTOR(0)
#define ONES VECTOR(1)
#define LIMB_BITS VECTOR(2)
#define LOWEST_CARRY VECTOR(3)

    .section .rodata
    .p2align 6
    .type pudica_pair_constants, @object
pudica_pair_constants:
    .irp lane, 0xfffffffffffff, 1, 52
    .quad \lane, \lane, \lane, \lane, \lane, \lane, \lane, \lane
    .endr
    .quad 52, 52, 64, 64, 64, 64, 64, 64 /* a shift by 64 gives zero */
    .size pudica_pair_constants, . - pudica_pair_constants

/* Expands the macro `body` for each J from `first` up to, not including, `end`. */
.macro EACH_J first, end, body:vararg
    .set J, \first
    .rept \end - \first
    \body
    .set J, J + 1
    .endr
.endm

.macro SHIFT_RIGHT d, a, counts
    MEMORY vpsrlvq, \d, \a, rax, \counts
.endm

.macro SLOTS_UP d, a
    SHUFFLE valignq, \d, \a, ZERO, 6
.endm

/* Two products with one vector in memory. A load for each would cost Zen 4 about 6%. */
.macro MUL_BOTH high_to, high_by, low_to, low_by, base, at
    LOAD SPARE, \base, \at
    REGISTERS vpmadd52huq, \high_to, \high_by, SPARE
    REGISTERS vpmadd52luq, \low_to, \low_by, SPARE
.endm

/* Passes a carry on within each slot, through SPARE. */
.macro RIPPLE carry_in
    .if J || \carry_in
    ADD_TO T(LIMBS, J), SPARE
    .endif
    SHIFT_RIGHT SPARE, T(LIMBS, J), LIMB_BITS
    MEMORY vpandq, T(LIMBS, J), T(LIMBS, J), rax, LIMB_MASKS
.endm

#define FULL DIGIT(0)
#define CARRY DIGIT(1)

.macro CARRY_ACROSS to
    ADD_TO CARRY, T(LIMBS, 0)
    SHIFT_RIGHT CARRY, CARRY, LIMB_BITS
    REGISTERS vpandq, CARRY, CARRY, FULL
    ADD_TO CARRY, SPARE
    SLOTS_UP \to, CARRY
.endm

/*
 * Stores T with 52 bits in each limb. It is exact: after one ripple, a slot passes a further carry
 * on only if its first limb overflows and all its others are full.
 */
.macro SETTLE_CARRIES
    SPREAD CARRY, rax, ONES
    EACH_J 0, VECTORS, RIPPLE 0
    REGISTERS vpandq, FULL, T(LIMBS, 1), T(LIMBS, 2)
    EACH_J 3, VECTORS, REGISTERS vpandq, FULL, FULL, T(LIMBS, J)
    ADD_TO FULL, CARRY
    SHIFT_RIGHT FULL, FULL, LIMB_BITS
    /* The carry into slot 1 is right already; these settle slots 2 and 3. */
    SLOTS_UP CARRY, SPARE
    CARRY_ACROSS CARRY
    CARRY_ACROSS SPARE
    EACH_J 0, VECTORS, RIPPLE 1
    EACH_J 0, VECTORS, STORE rsi, VECTOR(J), T(LIMBS, J)
.endm

/*
 * Sets `weight` to how often limb `row` of b times vector J of a counts; what counts twice goes
 * into U. A squaring takes the row's own vector once, the next half of the vectors, cyclically,
 * twice, and the others never, as their rows have those products.
 */
.macro WEIGH weight, row
    .set \weight, 0
    .if \row >= 0 && \row < LIMBS
    .set .Lown, \row % VECTORS
    .set .Ldistance, (J + VECTORS - .Lown) % VECTORS
    .if SQUARE == 0
    .set \weight, 1 + HAS_U
    .elseif .Ldistance == 0
    .set \weight, 1
    .elseif (2 * .Ldistance < VECTORS) || (2 * .Ldistance == VECTORS && .Lown < J)
    .set \weight, 2
    .endif
    .endif
.endm

/* Sets `to` to the register for a product of that weight. */
.macro AIM to, weight
    .if \weight < 2
    .set \to, T(ROW, J)
    .elseif HAS_U
    .set \to, U(ROW, J)
    .else
    .set \to, SPARE
    .set .Ldoubles_spare, 1
    .endif
.endm

/* Adds to column J the high halves of a times limb ROW - 1, and the low halves for limb ROW. */
.macro ADD_PRODUCTS
    WEIGH HIGH, (ROW - 1)
    WEIGH LOW, ROW
    .set .Ldoubles_spare, 0
    AIM .Lhigh_to, HIGH
    AIM .Llow_to, LOW
    .if .Ldoubles_spare
    CLEAR SPARE
    .endif
    .if HIGH && LOW && .Ldoubles_spare == 0
    MUL_BOTH .Lhigh_to, DIGIT(ROW + 1), .Llow_to, DIGIT(ROW), rdx, VECTOR(J)
    .else
    .if HIGH
    MEMORY vpmadd52huq, .Lhigh_to, DIGIT(ROW + 1), rdx, VECTOR(J)
    .endif
    .if LOW
    MEMORY vpmadd52luq, .Llow_to, DIGIT(ROW), rdx, VECTOR(J)
    .endif
    .endif
    .if .Ldoubles_spare
    ADD_TO SPARE, SPARE
    ADD_TO T(ROW, J), SPARE
    .endif
    .if HAS_U && (J == 0 || ROW == LIMBS)
    .if SQUARE
    ADD_TO U(ROW, J), U(ROW, J)
    .endif
    ADD_TO T(ROW, J), U(ROW, J)
    .if ROW < LIMBS
    CLEAR U(ROW, J)
    .endif
    .endif
.endm

#define LOWEST T(ROW - 1, 0)

/* Column J of a row: its products, and its multiples of the prime. */
.macro COLUMN
    ADD_PRODUCTS
    .if J && ROW > 1 && ROW < LIMBS
    MUL_BOTH T(ROW, J), QUOTIENT(ROW - 1), T(ROW, J), QUOTIENT(ROW), rdi, SCALED(J)
    .else
    .if ROW > 1
    MEMORY vpmadd52huq, T(ROW, J), QUOTIENT(ROW - 1), rdi, SCALED(J)
    .endif
    .if J == 0
    /* As late as this: before the products, dropping the limb costs 7 to 17% on Zen 4. */
    SHIFT_RIGHT SPARE, LOWEST, LOWEST_CARRY
    ADD_TO T(ROW, 0), SPARE
    SHUFFLE valignq, LOWEST, ZERO, LOWEST, 2
    .endif
    .if ROW == LIMBS
    MEMORY vpmadd52huq, T(ROW, J), QUOTIENT(ROW), rdi, VECTOR(J)
    .else
    MEMORY vpmadd52luq, T(ROW, J), QUOTIENT(ROW), rdi, SCALED(J)
    .endif
    .endif
.endm

/*
 * As prime * inverse is -1 modulo 2^52, the quotient digit for that multiple of the prime is simply
 * T's lowest limb: a row drops the limb, and adds it times `scaled`. Only the last row multiplies by
 * `inverse` and uses the prime itself, which brings the result back to the prime's length.
 */
.macro MONTGOMERY name, square, b
FUNCTION \name
    .set SQUARE, \square
    lea pudica_pair_constants(%rip), %rax
    CLEAR ZERO
    EACH_J 0, (VECTORS * (1 + HAS_U)), CLEAR (16 + J)
    .set ROW, 0
    SPREAD DIGIT(ROW), \b, 0
    EACH_J 0, VECTORS, ADD_PRODUCTS
    .rept LIMBS - 1
    .set ROW, ROW + 1
    SHUFFLE vshufi64x2, QUOTIENT(ROW), LOWEST, LOWEST, 0
    SPREAD DIGIT(ROW), \b, SLOT_OF_LIMB(ROW)
    EACH_J 0, VECTORS, COLUMN
    .endr
    .set ROW, LIMBS
    SHUFFLE vshufi64x2, SPARE, LOWEST, LOWEST, 0
    CLEAR QUOTIENT(ROW)
    MEMORY vpmadd52luq, QUOTIENT(ROW), SPARE, rdi, PUDICA_PAIR_INVERSE
    EACH_J 0, VECTORS, MEMORY vpmadd52luq, T(ROW - 1, J), QUOTIENT(ROW), rdi, VECTOR(J)
    EACH_J 0, VECTORS, COLUMN
    SETTLE_CARRIES
    RET
END_FUNCTION \name
.endm

/* Multiplies every entry by 0 or 1, and adds them up. */
.macro LOOKUP name, entries
FUNCTION \name
    lea pudica_pair_constants(%rip), %rax
    SPREAD SPARE, rcx, 0
    EACH_J 0, VECTORS, CLEAR T(0, J)
    .set ROW, 0
    .rept \entries
    MEMORY vpandq, DIGIT(0), SPARE, rax, ONES
    SHIFT_RIGHT SPARE, SPARE, ONES
    EACH_J 0, VECTORS, MEMORY vpmadd52luq, T(0, J), DIGIT(0), rdx, VECTOR(ROW * VECTORS + J)
    .set ROW, ROW + 1
    .endr
    EACH_J 0, VECTORS, STORE rsi, VECTOR(J), T(0, J)
    RET
END_FUNCTION \name
.endm

.irp bits, 1024, 2048, 3072, 4096
    .set .Ln, \bits / 128
    .set LIMBS, PUDICA_PAIR_LIMBS(.Ln)
    .set VECTORS, PUDICA_PAIR_VECTORS(.Ln)
    .set HAS_U, (VECTORS <= 5) & 1
    MONTGOMERY pudica_ifma_mul_\bits, 0, rcx
    MONTGOMERY pudica_ifma_sqr_\bits, 1, rdx
    LOOKUP pudica_ifma_lookup_\bits, (1 << PUDICA_PAIR_WINDOW(.Ln))
.endr

/* By comparisons: a transaction takes no address of code from memory. */
.irp kernel, mul, sqr, lookup
FUNCTION pudica_pair_\kernel
    cmpq $16, PUDICA_PAIR_N(%rdi)
    je pudica_ifma_\kernel\()_2048
    jb pudica_ifma_\kernel\()_1024
    cmpq $24, PUDICA_PAIR_N(%rdi)
    je pudica_ifma_\kernel\()_3072
    jmp pudica_ifma_\kernel\()_4096
END_FUNCTION pudica_pair_\kernel
.endr

FUNCTION pudica_pair_wipe_registers
    EACH_J 16, 32, CLEAR J
    RET
END_FUNCTION pudica_pair_wipe_registers
