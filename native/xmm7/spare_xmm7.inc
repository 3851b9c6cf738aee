/* Included ahead of the core's transaction, which a keeper runs and which must leave XMM7 alone. */
#define pudica_transact keeper_transact
#define pudica_step keeper_step

.macro pxor from, to
    .ifnc \to, %xmm7
    xorps \from, \to
    .endif
.endm
