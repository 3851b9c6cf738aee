/*
 * AVX-512 instructions whose register numbers and offsets are expressions. The destination comes
 * first, and memory is a base register, by its name, plus an offset.
 *
 * These are all the forms that the core uses, and all that the model knows: whole registers from
 * ZMM16 to ZMM31, without masks. Those registers have no SSE half, so no VZEROUPPER is needed,
 * which may abort a transaction.
 */

.macro EMIT_REGISTERS _op, _d, _a, _b
    \_op %zmm\_b, %zmm\_a, %zmm\_d
.endm

.macro EMIT_SHUFFLE _op, _d, _a, _b, _how
    \_op $\_how, %zmm\_b, %zmm\_a, %zmm\_d
.endm

.macro EMIT_MEMORY _op, _d, _a, _base, _at
    \_op \_at(%\_base), %zmm\_a, %zmm\_d
.endm

.macro EMIT_LOAD _op, _d, _base, _at
    \_op \_at(%\_base), %zmm\_d
.endm

.macro EMIT_STORE _op, _d, _base, _at
    \_op %zmm\_d, \_at(%\_base)
.endm

/* Only in the alternate syntax does % turn a symbol into digits. */
.macro EVALUATE emit, operands:vararg
    .altmacro
    \emit \operands
    .noaltmacro
.endm

.macro REGISTERS op, d, a, b
    .set .Ld, \d; .set .La, \a; .set .Lb, \b
    EVALUATE EMIT_REGISTERS, \op, %.Ld, %.La, %.Lb
.endm

.macro SHUFFLE op, d, a, b, how
    .set .Ld, \d; .set .La, \a; .set .Lb, \b
    EVALUATE EMIT_SHUFFLE, \op, %.Ld, %.La, %.Lb, \how
.endm

.macro MEMORY op, d, a, base, at
    .set .Ld, \d; .set .La, \a; .set .Lat, \at
    EVALUATE EMIT_MEMORY, \op, %.Ld, %.La, \base, %.Lat
.endm

.macro MOVE emit, op, d, base, at
    .set .Ld, \d; .set .Lat, \at
    EVALUATE \emit, \op, %.Ld, \base, %.Lat
.endm

.macro LOAD d, base, at
    MOVE EMIT_LOAD, vmovdqa64, \d, \base, \at
.endm

.macro STORE base, at, a
    MOVE EMIT_STORE, vmovdqa64, \a, \base, \at
.endm

/* One slot of memory into all four. */
.macro SPREAD d, base, at
    MOVE EMIT_LOAD, vbroadcasti32x4, \d, \base, \at
.endm

.macro ADD_TO d, a
    REGISTERS vpaddq, \d, \d, \a
.endm

.macro CLEAR d
    REGISTERS vpxorq, \d, \d, \d
.endm
