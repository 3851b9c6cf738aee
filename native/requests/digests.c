#include "padding.h"

size_t pudica_digest_size(unsigned hash)
{
    static const uint8_t sizes[] = {0, 20, 28, 32, 48, 64};
    return hash < sizeof sizes ? sizes[hash] : 0;
}

bool pudica_apply_mask(enum pudica_hash hash, uint8_t *data, size_t size, const uint8_t *seed,
                       size_t seed_size)
{
    uint8_t counted[PUDICA_MAX_BYTES + 4], mask[PUDICA_MAX_DIGEST];
    size_t digest_size = pudica_digest_size(hash);
    bool hashed = true;

    copy_bytes(counted, seed, seed_size);
    fill_bytes(counted + seed_size, 0, 4);
    /* At most 26 digests are needed, so only the counter's last byte changes. */
    for (size_t done = 0; done < size && hashed; done += digest_size, counted[seed_size + 3]++) {
        hashed = pudica_host_digest(hash, mask, counted, seed_size + 4);
        for (size_t i = 0; hashed && i < digest_size && done + i < size; i++)
            data[done + i] ^= mask[i];
    }
    fill_bytes(counted, 0, sizeof counted);
    fill_bytes(mask, 0, sizeof mask);
    return hashed;
}
