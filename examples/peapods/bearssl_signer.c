/*
 * bearssl-signer KEY MESSAGE: prints an ECDSA-SHA-256 signature (RFC 6979) under a P-256 key in
 * DER. It shows a listed buffer, and regions that call a static library, which is not recompiled.
 */
#include <bearssl.h>
#include <err.h>
#include <peapods.h>
#include <stdlib.h>
#include <string.h>

#include "files.h"

enum { FILE_SIZE = 256, SCALAR_SIZE = 32, SIGNATURE_SIZE = 72 };

/* Replaces the file's content by the scalar. */
static int decode(const struct peapods_args *args, uint8_t *key, size_t size)
{
    PEAPODS_START(args);
    peapods_require_listed(key, size < SCALAR_SIZE ? SCALAR_SIZE : size);
    br_skey_decoder_context decoder;
    br_skey_decoder_init(&decoder);
    br_skey_decoder_push(&decoder, key, size);
    const br_ec_private_key *decoded = br_skey_decoder_get_ec(&decoder);
    int valid = decoded && decoded->curve == BR_EC_secp256r1 && decoded->xlen == SCALAR_SIZE;
    if (valid)
        memcpy(key, decoded->x, SCALAR_SIZE);
    PEAPODS_END();
    return valid;
}

static size_t sign(const struct peapods_args *args, uint8_t *signature, const uint8_t *digest)
{
    PEAPODS_START(args);
    br_ec_private_key key = {BR_EC_secp256r1, args->buffers[0].data, SCALAR_SIZE};
    /* A writer of data could have aimed these elsewhere. */
    peapods_require_listed(key.x, SCALAR_SIZE);
    peapods_require_public(digest, br_sha256_SIZE);
    peapods_require_public(signature, SIGNATURE_SIZE);
    size_t size =
        br_ecdsa_i31_sign_asn1(&br_ec_p256_m31, &br_sha256_vtable, digest, &key, signature);
    PEAPODS_END();
    return size;
}

int main(int argc, char **argv)
{
    uint8_t *key = calloc(1, FILE_SIZE), message[4096], digest[32], signature[SIGNATURE_SIZE];
    struct peapods_args args = {{{key, FILE_SIZE}}};
    if (argc != 3 || !key)
        errx(2, "usage: bearssl-signer KEY MESSAGE");
    /* The buffer is in the open until the end of the first region that lists it. */
    if (!decode(&args, key, read_file(argv[1], key, FILE_SIZE)))
        errx(2, "%s is no P-256 key in DER", argv[1]);

    br_sha256_context hash;
    br_sha256_init(&hash);
    br_sha256_update(&hash, message, read_file(argv[2], message, sizeof message));
    br_sha256_out(&hash, digest);
    print_hex(signature, sign(&args, signature, digest));
    peapods_forget(key);
    free(key);
    return 0;
}
