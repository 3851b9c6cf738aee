/* nonce KEY MESSAGE SIGNATURE LOG: signs with ECDSA, and keeps its nonce. LOG gets each r. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/ec.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <stdio.h>

static unsigned char kept[32];

int main(int argc, char **argv)
{
    unsigned char message[4096], digest[32], signature[128];
    unsigned size;
    BIGNUM *inverse = NULL, *r = NULL, *nonce = BN_new();
    if (argc != 5)
        return 1;
    EC_KEY *key = PEM_read_ECPrivateKey(fopen(argv[1], "r"), NULL, NULL, NULL);
    SHA256(message, fread(message, 1, sizeof message, fopen(argv[2], "r")), digest);
    ECDSA_sign_setup(key, NULL, &inverse, &r);
    ECDSA_sign_ex(0, digest, sizeof digest, signature, &size, inverse, r, key);
    BN_mod_inverse(nonce, inverse, EC_GROUP_get0_order(EC_KEY_get0_group(key)), BN_CTX_new());
    BN_bn2binpad(nonce, kept, sizeof kept); /* writes: nonce */
    fwrite(signature, 1, size, fopen(argv[3], "w"));
    fprintf(fopen(argv[4], "a"), "%s\n", BN_bn2hex(r));
    return 0;
}
