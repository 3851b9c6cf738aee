/*
 * hmac-signer KEY MESSAGE...: prints each message's HMAC-SHA-256 under a 32-byte key.
 * It shows a marked global and a marked local, and a region that calls into another file.
 */
#include <err.h>
#include <peapods.h>
#include <string.h>

#include "files.h"
#include "hmac.h"

PEAPODS_SECRET static uint8_t key[PUDICA_HMAC_SIZE];

static void load_key(const char *path)
{
    /* A transaction cannot read a file, so the key lies in the open for this moment. */
    uint8_t loaded[sizeof key];
    if (read_file(path, loaded, sizeof loaded) != sizeof loaded)
        errx(2, "%s: a key has %zu bytes", path, sizeof loaded);
    PEAPODS_START(NULL);
    memcpy(key, loaded, sizeof key);
    PEAPODS_END();
    explicit_bzero(loaded, sizeof loaded);
}

static void sign(uint8_t *mac, const uint8_t *message, size_t size)
{
    /* It crosses the split, so without its mark the file is refused. */
    PEAPODS_SECRET struct pudica_hmac hmac;
    PEAPODS_START(NULL);
    pudica_hmac_init(&hmac, key);
    PEAPODS_TEM();
    /* A writer of data could have aimed these at the key. */
    peapods_require_public(message, size);
    peapods_require_public(mac, PUDICA_HMAC_SIZE);
    pudica_hmac(&hmac, mac, message, size);
    PEAPODS_END();
}

int main(int argc, char **argv)
{
    uint8_t message[4096], mac[PUDICA_HMAC_SIZE];
    if (argc < 3)
        errx(2, "usage: hmac-signer KEY MESSAGE...");
    load_key(argv[1]);
    for (int i = 2; i < argc; i++) {
        sign(mac, message, read_file(argv[i], message, sizeof message));
        print_hex(mac, sizeof mac);
    }
    return 0;
}
