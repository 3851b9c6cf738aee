#include "padding.h"

enum pudica_status pudica_decode_oaep(uint8_t *padded, size_t size,
                                      const struct pudica_request *request, uint64_t *message_size)
{
    const struct pudica_request_header *header = &request->header;
    size_t digest_size = pudica_digest_size(header->hash);
    if (size < 2 * digest_size + 2)
        return PUDICA_BAD_INPUT;

    /* padded = 00 || masked(seed) || masked(hash(label) 00 .. 00 01 message) */
    uint8_t label_hash[PUDICA_MAX_DIGEST], *seed = padded + 1, *data = seed + digest_size;
    size_t data_size = size - digest_size - 1;
    if (!pudica_host_digest(header->hash, label_hash, request->body + size, header->size - size) ||
        !pudica_apply_mask(header->mask_hash, seed, digest_size, data, data_size) ||
        !pudica_apply_mask(header->mask_hash, data, data_size, seed, digest_size))
        return PUDICA_INTERNAL;

    /* Manger's attack needs to tell one failure from another, so all take the same path. */
    uint64_t wrong = padded[0], in_padding = ~(uint64_t)0, length = 0;
    for (size_t i = 0; i < digest_size; i++)
        wrong |= data[i] ^ label_hash[i];
    for (size_t i = digest_size; i < data_size; i++) {
        uint64_t ends_padding = in_padding & ~mask_zero(data[i]);
        wrong |= ends_padding & (data[i] ^ 1);
        length |= ends_padding & (data_size - i - 1);
        in_padding &= ~ends_padding;
    }
    uint64_t valid = mask_zero(wrong | in_padding);
    *message_size = length & valid;
    return (enum pudica_status)mask_select(valid, PUDICA_OK, PUDICA_DECRYPT_FAILED);
}
