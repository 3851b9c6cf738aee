/*
 * Decodes the file that names a key; targets/keys/provider.py writes it. There are two stages, PEM
 * to DER and DER to a key, because OpenSSL's file store runs them apart.
 *
 * A decoder returns 1 for input that is not its own. That input may be someone's private key, so
 * it is read only into buffers that are erased.
 */
#include <string.h>

#include <openssl/asn1t.h>
#include <openssl/core_object.h>
#include <openssl/param_build.h>

#include "provider.h"

#define BEGIN "-----BEGIN "
#define LABEL "PUDICA KEY REFERENCE-----"
#define FORMAT "pudica-key-reference"
#define VERSION 1
#define MAX_DER_SIZE 1024
#define MAX_LINE_SIZE (2 * MAX_DER_SIZE)
#define DAMAGED "the key reference is cut or altered"

typedef struct {
    ASN1_UTF8STRING *format;
    int32_t version;
    ASN1_OCTET_STRING *path;
    ASN1_UTF8STRING *id;
    BIGNUM *n, *e;
} reference;

/* clang-format off */
ASN1_SEQUENCE(reference) = {
    ASN1_SIMPLE(reference, format, ASN1_UTF8STRING),
    ASN1_EMBED(reference, version, INT32),
    ASN1_SIMPLE(reference, path, ASN1_OCTET_STRING),
    ASN1_SIMPLE(reference, id, ASN1_UTF8STRING),
    ASN1_SIMPLE(reference, n, BIGNUM),
    ASN1_SIMPLE(reference, e, BIGNUM),
} static_ASN1_SEQUENCE_END(reference)

static void *new_decoder(void *provider)
/* clang-format on */
{
    return provider;
}

static void free_decoder(void *provider)
{
    (void)provider;
}

static bool next_block_is_ours(BIO *input)
{
    char line[MAX_LINE_SIZE];
    const char *start = NULL;
    while (!start && BIO_gets(input, line, sizeof line) > 0)
        start = strstr(line, BEGIN);
    bool ours = start && !strncmp(start, BEGIN LABEL, strlen(BEGIN LABEL));
    OPENSSL_cleanse(line, sizeof line);
    return ours;
}

/* The size of the block's content, or 0. */
static size_t read_block(BIO *input, uint8_t der[MAX_DER_SIZE])
{
    char line[MAX_LINE_SIZE];
    uint8_t text[MAX_DER_SIZE / 3 * 4];
    size_t length = 0;
    while (BIO_gets(input, line, sizeof line) > 0) {
        if (strstr(line, "-----END " LABEL)) {
            int size = EVP_DecodeBlock(der, text, (int)length);
            for (size_t i = length; size > 0 && i > 0 && text[i - 1] == '='; i--)
                size--;
            return size > 0 ? (size_t)size : 0;
        }
        for (const char *next = line; *next; next++) {
            if (length == sizeof text)
                return 0;
            if (!strchr(" \t\r\n", *next))
                text[length++] = (uint8_t)*next;
        }
    }
    return 0;
}

static bool has_our_format(const uint8_t *der, size_t size)
{
    /* It follows two headers of tag and length. */
    return memmem(der, size < 6 + strlen(FORMAT) ? size : 6 + strlen(FORMAT), FORMAT,
                  strlen(FORMAT));
}

static int decode_pem(struct provider *provider, OSSL_CORE_BIO *source, int selection,
                      OSSL_CALLBACK *deliver, void *argument, OSSL_PASSPHRASE_CALLBACK *ask,
                      void *ask_argument)
{
    (void)selection, (void)ask, (void)ask_argument;
    uint8_t der[MAX_DER_SIZE];
    BIO *input = BIO_new_from_core_bio(provider->library, source);
    bool ours = input && next_block_is_ours(input);
    size_t size = ours ? read_block(input, der) : 0;
    BIO_free(input);
    if (!ours)
        return 1;
    if (!has_our_format(der, size))
        return FAIL(DAMAGED);

    int type = OSSL_OBJECT_PKEY;
    OSSL_PARAM object[] = {
        OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &type),
        OSSL_PARAM_octet_string(OSSL_OBJECT_PARAM_DATA, der, size),
        OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_TYPE, "RSA", 0),
        OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_STRUCTURE, REFERENCE_STRUCTURE, 0),
        OSSL_PARAM_END,
    };
    return deliver(object, argument);
}

static bool copy_text(char *out, size_t limit, const ASN1_STRING *text)
{
    size_t size = (size_t)ASN1_STRING_length(text);
    const uint8_t *data = ASN1_STRING_get0_data(text);
    return size > 0 && size <= limit && !memchr(data, 0, size) && memcpy(out, data, size);
}

static bool fill_remote(struct remote_key *remote, const reference *fields)
{
    remote->size = (uint32_t)BN_num_bytes(fields->n);
    return pudica_bits_supported((uint32_t)BN_num_bits(fields->n)) &&
           copy_text(remote->path, sizeof remote->path - 1, fields->path) &&
           copy_text(remote->id, sizeof remote->id, fields->id) &&
           BN_bn2binpad(fields->e, remote->public, EXPONENT_SIZE) > 0 &&
           BN_bn2binpad(fields->n, remote->public + EXPONENT_SIZE, (int)remote->size) > 0;
}

static int fill_public(struct key *key, const reference *fields)
{
    OSSL_PARAM *params = NULL;
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    int done = builder && OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, fields->n) &&
               OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, fields->e) &&
               (params = OSSL_PARAM_BLD_to_param(builder)) &&
               key_import(key, EVP_PKEY_PUBLIC_KEY, params);
    OSSL_PARAM_free(params);
    OSSL_PARAM_BLD_free(builder);
    return done;
}

static int parse(struct key *key, const uint8_t *der, size_t size)
{
    reference *fields = (void *)ASN1_item_d2i(NULL, &der, (long)size, ASN1_ITEM_rptr(reference));
    int done = fields && fields->version != VERSION
                   ? FAIL("the key reference has format version %d; this provider reads %d",
                          fields->version, VERSION)
               : fields && fill_remote(&key->remote, fields) ? fill_public(key, fields)
                                                             : FAIL(DAMAGED);
    ASN1_item_free((void *)fields, ASN1_ITEM_rptr(reference));
    return done;
}

static int decode_der(struct provider *provider, OSSL_CORE_BIO *source, int selection,
                      OSSL_CALLBACK *deliver, void *argument, OSSL_PASSPHRASE_CALLBACK *ask,
                      void *ask_argument)
{
    (void)selection, (void)ask, (void)ask_argument;
    uint8_t der[MAX_DER_SIZE];
    size_t size = 0;
    BIO *input = BIO_new_from_core_bio(provider->library, source);
    bool ours = input && BIO_read_ex(input, der, sizeof der, &size) && has_our_format(der, size);
    BIO_free(input);
    if (!ours) {
        OPENSSL_cleanse(der, sizeof der);
        return 1;
    }

    int type = OSSL_OBJECT_PKEY;
    struct key *key = key_new(provider);
    OSSL_PARAM object[] = {
        OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &type),
        OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_TYPE, "RSA", 0),
        OSSL_PARAM_octet_string(OSSL_OBJECT_PARAM_REFERENCE, &key, sizeof key),
        OSSL_PARAM_END,
    };
    int done = key && parse(key, der, size) && deliver(object, argument);
    key_free(key);
    return done;
}

static int does_selection(void *provider, int selection)
{
    (void)provider;
    return !selection || selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY;
}

const OSSL_DISPATCH pem_decoder_functions[] = {
    FUNCTION(DECODER_NEWCTX, new_decoder),
    FUNCTION(DECODER_FREECTX, free_decoder),
    FUNCTION(DECODER_DECODE, decode_pem),
    {0},
};

const OSSL_DISPATCH der_decoder_functions[] = {
    FUNCTION(DECODER_NEWCTX, new_decoder),
    FUNCTION(DECODER_FREECTX, free_decoder),
    FUNCTION(DECODER_DOES_SELECTION, does_selection),
    FUNCTION(DECODER_DECODE, decode_der),
    {0},
};
