/* The core's three kinds of arithmetic. The host chooses one; all give the same results. */
#ifndef PUDICA_BACK_END_H
#define PUDICA_BACK_END_H

/* From the slowest to the fastest. A CPU that can run one can run those before it. */
enum pudica_back_end {
    PUDICA_PORTABLE,
    PUDICA_ADX,  /* MULX and ADX */
    PUDICA_IFMA, /* AVX-512F and AVX-512 IFMA */
    PUDICA_BACK_ENDS,
};

#define PUDICA_BACK_END_NAMES "portable", "adx", "ifma"

#endif
