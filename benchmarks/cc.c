/* cc KEY SPLITS: the CPU seconds of one private operation of the RSA example. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define main example_main
#include "rsa_signer.c"
#undef main

enum { OPERATIONS = 200 };

int main(int argc, char **argv)
{
    uint8_t der[4096], input[PUDICA_MAX_BYTES] = {0, 1}, output[PUDICA_MAX_BYTES], seed[16] = {0};
    size_t size = argc == 3 ? load_key(der, read_file(argv[1], der, sizeof der)) : 0;
    bool adx = has_adx();
    clock_t start = clock();
    for (int i = 0; i < OPERATIONS; i++)
        if (!size || !private_operation(output, input, size, seed, adx, (uint32_t)atoi(argv[2])))
            return 1;
    printf("%g\n", (double)(clock() - start) / CLOCKS_PER_SEC / OPERATIONS);
    return 0;
}
