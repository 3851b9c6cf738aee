#include "padding.h"

/* The DER of a DigestInfo, up to the digest itself. Returns its length. */
static size_t digest_info(uint8_t *out, enum pudica_hash hash)
{
    static const uint8_t sha1[] = {0x2b, 0x0e, 0x03, 0x02, 0x1a};
    static const uint8_t sha2[] = {0x60, 0x86, 0x48, 0x01, 0x65, 0x03, 0x04, 0x02};
    static const uint8_t sha2_member[] = {
        [PUDICA_SHA224] = 4, [PUDICA_SHA256] = 1, [PUDICA_SHA384] = 2, [PUDICA_SHA512] = 3};
    uint8_t digest_size = (uint8_t)pudica_digest_size(hash);
    uint8_t oid_size = hash == PUDICA_SHA1 ? sizeof sha1 : sizeof sha2 + 1;
    const uint8_t head[] = {0x30, oid_size + 8 + digest_size, 0x30, oid_size + 4, 0x06, oid_size};
    const uint8_t tail[] = {0x05, 0x00, 0x04, digest_size};
    uint8_t *oid = out + sizeof head;

    copy_bytes(out, head, sizeof head);
    if (hash == PUDICA_SHA1) {
        copy_bytes(oid, sha1, sizeof sha1);
    } else {
        copy_bytes(oid, sha2, sizeof sha2);
        oid[sizeof sha2] = sha2_member[hash];
    }
    copy_bytes(oid + oid_size, tail, sizeof tail);
    return sizeof head + oid_size + sizeof tail;
}

enum pudica_status pudica_encode_pkcs1(uint8_t *out, size_t size,
                                       const struct pudica_request *request)
{
    uint8_t info[19];
    size_t digest_size = pudica_digest_size(request->header.hash);
    if (!digest_size)
        return PUDICA_BAD_REQUEST;
    if (request->header.size != digest_size)
        return PUDICA_BAD_INPUT;

    size_t info_size = digest_info(info, request->header.hash);
    uint8_t *digest = out + size - digest_size, *separator = digest - info_size - 1;
    fill_bytes(out, 0xff, size);
    out[0] = 0;
    out[1] = 1;
    *separator = 0;
    copy_bytes(separator + 1, info, info_size);
    copy_bytes(digest, request->body, digest_size);
    return PUDICA_OK;
}
