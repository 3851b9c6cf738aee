/* The wire format, described in docs/service.md. Integers in headers are little-endian. */
#ifndef PUDICA_PROTOCOL_H
#define PUDICA_PROTOCOL_H

#include "../core/types.h"

#define PUDICA_PROTOCOL_VERSION 1
#define PUDICA_MAX_BODY 2048
#define PUDICA_ID_SIZE 32
#define PUDICA_MAX_KEYS (PUDICA_MAX_BODY / PUDICA_ID_SIZE)

enum pudica_command {
    PUDICA_LIST_KEYS = 1,
    PUDICA_PUBLIC_KEY = 2,
    PUDICA_RAW = 3,
    PUDICA_SIGN_PKCS1 = 4,
    PUDICA_SIGN_PSS = 5,
    PUDICA_DECRYPT_OAEP = 6,
    PUDICA_DECRYPT_PKCS1 = 7,
    PUDICA_STATISTICS = 8,
};

enum pudica_hash {
    PUDICA_SHA1 = 1,
    PUDICA_SHA224 = 2,
    PUDICA_SHA256 = 3,
    PUDICA_SHA384 = 4,
    PUDICA_SHA512 = 5,
};

struct pudica_request_header {
    uint8_t version, command, hash, mask_hash;
    uint32_t size; /* of the body */
    uint32_t salt_size;
    uint32_t reserved; /* zero */
    char key_id[PUDICA_ID_SIZE];
};

struct pudica_request {
    struct pudica_request_header header;
    uint8_t body[PUDICA_MAX_BODY];
};

struct pudica_reply_header {
    uint8_t version, status;
    uint16_t reserved;
    uint32_t size;
};

struct pudica_reply {
    struct pudica_reply_header header;
    uint8_t body[PUDICA_MAX_BODY];
};

#endif
