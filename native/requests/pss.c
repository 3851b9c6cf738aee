#include "padding.h"

enum pudica_status pudica_encode_pss(uint8_t *out, size_t size,
                                     const struct pudica_request *request)
{
    const struct pudica_request_header *header = &request->header;
    size_t digest_size = pudica_digest_size(header->hash), salt_size = header->salt_size;
    if (!digest_size || !pudica_digest_size(header->mask_hash))
        return PUDICA_BAD_REQUEST;
    if (header->size != digest_size || salt_size > size - digest_size - 2)
        return PUDICA_BAD_INPUT;

    /* out = masked(00 .. 00 01 salt) || hash(eight zeros, digest, salt) || bc */
    uint8_t salted[8 + PUDICA_MAX_BYTES];
    size_t masked_size = size - digest_size - 1;
    uint8_t *salt = out + masked_size - salt_size, *hash = out + masked_size;
    fill_bytes(out, 0, size);
    salt[-1] = 1;
    if (!pudica_host_random(salt, salt_size))
        return PUDICA_INTERNAL;
    fill_bytes(salted, 0, 8);
    copy_bytes(salted + 8, request->body, digest_size);
    copy_bytes(salted + 8 + digest_size, salt, salt_size);
    if (!pudica_host_digest(header->hash, hash, salted, 8 + digest_size + salt_size) ||
        !pudica_apply_mask(header->mask_hash, out, masked_size, hash, digest_size))
        return PUDICA_INTERNAL;
    out[0] &= 0x7f;
    out[size - 1] = 0xbc;
    return PUDICA_OK;
}
