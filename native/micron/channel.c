#include "channel.h"

#include <string.h>

#include "cipher.h"
#include "secret_heap.h"
#include "secret_memory.h"
#include "system.h"

#define TAG_SIZE 16
#define MAX_SEALED (sizeof(struct call) + TAG_SIZE)
#define LIBCRYPTO_FAILED "libcrypto failed"

_Static_assert(sizeof(struct answer) <= sizeof(struct call), "MAX_SEALED must hold both");

struct hello {
    uint32_t version;
    uint8_t nonce[32];
};

/* Each lane, direction and session has a key of its own. */
struct purpose {
    char label[16];
    uint32_t lane, sender;
    struct hello hellos[2]; /* by end */
};

struct stream {
    EVP_CIPHER_CTX *cipher;
    uint64_t sequence; /* the next message's nonce. It is never sent, so it cannot be chosen. */
};

static enum end this_end;
static struct PAGE_ALIGNED {
    uint8_t link_key[LINK_KEY_SIZE];
    unsigned lanes_open;
    struct stream out[MAX_LANES], in[MAX_LANES];
} secrets;

static EVP_CIPHER_CTX *keyed_cipher(const struct purpose *purpose)
{
    uint8_t key[32];
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    expect(cipher &&
               HMAC(EVP_sha256(), secrets.link_key, LINK_KEY_SIZE, (const uint8_t *)purpose,
                    sizeof *purpose, key, NULL) &&
               EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, NULL,
                                 purpose->sender == this_end),
           LIBCRYPTO_FAILED);
    explicit_bzero(key, sizeof key);
    return cipher;
}

void channel_init(int fd, enum end end)
{
    this_end = end;
    link_read(fd);
    secret_map(&secrets, sizeof secrets, CHANNEL_GUARD);
    secret_heap_init(channel_link.lanes);
    /* A configuration could load foreign code beside the keys. */
    if (end == KEY_PROCESS)
        expect(OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL), LIBCRYPTO_FAILED);
    guard_open(CHANNEL_GUARD);
    /* While the key is still zeros, libcrypto builds its tables on the ordinary heap. */
    EVP_CIPHER_CTX_free(keyed_cipher(&(struct purpose){0}));
    system_read(fd, secrets.link_key, LINK_KEY_SIZE);
    guard_close(CHANNEL_GUARD);
}

/* The first sealed message each way proves that its sender has the link's key and these nonces. */
bool channel_open(unsigned lane)
{
    int fd = channel_link.fds[lane];
    struct purpose purpose = {"pudica micron", lane, this_end, {{0}}};
    struct hello *ours = &purpose.hellos[this_end], *theirs = &purpose.hellos[!this_end];
    ours->version = CHANNEL_VERSION;
    system_random(ours->nonce, sizeof ours->nonce);
    if (!system_send(fd, ours, sizeof *ours) || !system_receive(fd, theirs, sizeof *theirs))
        return false;
    expect(theirs->version == CHANNEL_VERSION, "the other end speaks another version");

    guard_open(CHANNEL_GUARD);
    secret_heap_use(true);
    secrets.out[lane].cipher = keyed_cipher(&purpose);
    purpose.sender = !this_end;
    secrets.in[lane].cipher = keyed_cipher(&purpose);
    secret_heap_use(false);
    if (__atomic_add_fetch(&secrets.lanes_open, 1, __ATOMIC_ACQ_REL) == channel_link.lanes)
        explicit_bzero(secrets.link_key, LINK_KEY_SIZE);
    guard_close(CHANNEL_GUARD);
    return true;
}

static bool run_cipher(struct stream *stream, void *out, const void *in, size_t size)
{
    uint8_t nonce[12] = {0};
    int written;
    memcpy(nonce, &stream->sequence, sizeof stream->sequence);
    stream->sequence++;
    return EVP_CipherInit_ex(stream->cipher, NULL, NULL, NULL, nonce, -1) &&
           EVP_CipherUpdate(stream->cipher, out, &written, in, (int)size) && written == (int)size;
}

static bool finish(struct stream *stream)
{
    uint8_t nothing[16];
    int written;
    return EVP_CipherFinal_ex(stream->cipher, nothing, &written) == 1;
}

bool channel_send(unsigned lane, const void *message, size_t size)
{
    uint8_t sealed[MAX_SEALED];
    struct stream *stream = &secrets.out[lane];
    guard_open(CHANNEL_GUARD);
    expect(run_cipher(stream, sealed, message, size) && finish(stream) &&
               EVP_CIPHER_CTX_ctrl(stream->cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE,
                                   sealed + size) == 1,
           LIBCRYPTO_FAILED);
    guard_close(CHANNEL_GUARD);
    return system_send(channel_link.fds[lane], sealed, size + TAG_SIZE);
}

bool channel_receive(unsigned lane, void *message, size_t size)
{
    uint8_t sealed[MAX_SEALED];
    struct stream *stream = &secrets.in[lane];
    if (!system_receive(channel_link.fds[lane], sealed, size + TAG_SIZE))
        return false;
    guard_open(CHANNEL_GUARD);
    expect(run_cipher(stream, message, sealed, size) &&
               EVP_CIPHER_CTX_ctrl(stream->cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE,
                                   sealed + size) == 1 &&
               finish(stream),
           "a message was altered, forged, replayed or out of order");
    guard_close(CHANNEL_GUARD);
    return true;
}
