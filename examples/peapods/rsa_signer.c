/*
 * rsa-signer KEY MESSAGE: prints the raw RSA signature of a short message, padded as PKCS#1 v1.5
 * but not hashed, under a key in PKCS#8 DER. It shows a long computation, on Pudica's own core,
 * that is split into many transactions.
 */
#include <cpuid.h>
#include <err.h>
#include <peapods.h>
#include <string.h>
#include <sys/random.h>

#include "crt.h"
#include "files.h"
#include "rsa_key.h"

enum { SPLITS = 16, PADDING = 11 };

PEAPODS_SECRET static struct rsa_key key;

/* Returns the size of the modulus in bytes, or 0. It wipes `der`. */
size_t load_key(uint8_t *der, size_t size)
{
    struct peapods_args args = {{{der, size}}};
    PEAPODS_START(&args);
    peapods_require_listed(der, size);
    bool valid = rsa_key_parse(&key, der, size);
    size_t modulus_size = valid ? 16 * key.n : 0;
    PEAPODS_END();
    peapods_forget(der);

    for (size_t half = 0; modulus_size && half < 2; half++) {
        PEAPODS_START(NULL);
        rsa_key_prepare(&key, half != 0);
        PEAPODS_END();
    }
    return modulus_size;
}

/* Raises `input` to d. `seed` is 16 random bytes, for the blinding. */
bool private_operation(uint8_t *output, const uint8_t *input, size_t size, const uint8_t *seed,
                       bool adx, uint32_t splits)
{
    PEAPODS_SECRET struct pudica_workspace w;
    /* The region gets values, and checks them: a writer of data could aim a pointer at the key. */
    struct {
        block seed;
        uint8_t input[PUDICA_MAX_BYTES], output[PUDICA_MAX_BYTES];
    } values;
    memcpy(&values.seed, seed, sizeof values.seed);
    memcpy(values.input, input, size);

    PEAPODS_START(NULL);
    if (size != 16 * key.n || splits < 1 || splits > PUDICA_MAX_SPLITS) {
        PEAPODS_END();
        return false;
    }
    size_t units = 8 * size;
    pudica_ocb_init(&w.cipher, values.seed ^ (block){key.parts[0], key.parts[key.n]});
    w.n = key.n, w.e = key.e, w.bound.order.splits = splits;
    w.back_end = adx ? PUDICA_ADX : PUDICA_PORTABLE;
    memcpy(w.secret, key.parts, sizeof key.parts);
    memcpy(w.bound.order.input, values.input, size);
    for (size_t step = 0; step < splits; step++) {
        if (step > 0)
            PEAPODS_TEM();
        pudica_crt_advance(&w, units * step / splits, units * (step + 1) / splits);
    }
    const uint8_t *result = pudica_crt_finish(&w);
    bool checked = result != NULL;
    if (checked)
        memcpy(values.output, result, size);
    PEAPODS_END();

    if (!checked || memcmp(values.input, input, size))
        return false;
    memcpy(output, values.output, size);
    return true;
}

/* CPUID aborts a transaction, so it is asked outside. */
static bool has_adx(void)
{
    unsigned eax, ebx = 0, ecx, edx, both = bit_ADX | bit_BMI2;
    __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
    return (ebx & both) == both;
}

int main(int argc, char **argv)
{
    uint8_t der[4096], message[PUDICA_MAX_BYTES], seed[16];
    uint8_t padded[PUDICA_MAX_BYTES] = {0, 1}, signature[PUDICA_MAX_BYTES];
    if (argc != 3)
        errx(2, "usage: rsa-signer KEY MESSAGE");
    size_t size = load_key(der, read_file(argv[1], der, sizeof der));
    if (!size)
        errx(2, "%s is no RSA key of 1024, 2048, 3072 or 4096 bits in PKCS#8 DER", argv[1]);

    size_t message_size = read_file(argv[2], message, size - PADDING);
    memset(padded + 2, 0xff, size - message_size - 3);
    memcpy(padded + size - message_size, message, message_size);
    if (getrandom(seed, sizeof seed, 0) != sizeof seed ||
        !private_operation(signature, padded, size, seed, has_adx(), SPLITS))
        errx(1, "the operation failed");
    print_hex(signature, size);
    return 0;
}
