/* The digests that PSS and OAEP need, from the kernel's crypto API. */
#include <crypto/hash.h>

#include "mimosa.h"

static struct crypto_shash *hashes[PUDICA_SHA512 + 1];

bool pudica_host_digest(enum pudica_hash hash, uint8_t *out, const uint8_t *data, size_t size)
{
    return crypto_shash_tfm_digest(hashes[hash], data, size, out) == 0;
}

int mimosa_hashes_init(void)
{
    static const char *const names[] = {NULL, "sha1", "sha224", "sha256", "sha384", "sha512"};
    for (int i = PUDICA_SHA1; i <= PUDICA_SHA512; i++) {
        struct crypto_shash *hash = crypto_alloc_shash(names[i], 0, 0);
        if (IS_ERR(hash)) {
            pr_err("mimosa: this kernel has no %s\n", names[i]);
            mimosa_hashes_exit();
            return PTR_ERR(hash);
        }
        hashes[i] = hash;
    }
    return 0;
}

void mimosa_hashes_exit(void)
{
    for (int i = PUDICA_SHA1; i <= PUDICA_SHA512; i++)
        if (hashes[i])
            crypto_free_shash(hashes[i]);
}
