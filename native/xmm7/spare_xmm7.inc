/* Included ahead of the core's transaction, so that its wipe passes over XMM7. */
.macro pxor from, to
    .ifnc \to, %xmm7
    xorps \from, \to
    .endif
.endm
