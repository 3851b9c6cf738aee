#include "channel.h"

#include <string.h>

#include "gate.h"
#include "hmac.h"
#include "secret_memory.h"
#include "system.h"

#define SCRATCH_DEPTH 2048 /* of the stack that the ciphers may have used */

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

/* Wipes what the functions that have just returned left in registers and on the stack. */
static __attribute__((noinline)) void wipe_scratch(void)
{
    uint8_t scratch[SCRATCH_DEPTH];
    explicit_bzero(scratch, sizeof scratch);
    wipe_registers();
}

static __attribute__((noinline)) void start_stream(struct stream *stream, const uint8_t *link_key,
                                                   const struct purpose *purpose)
{
    struct pudica_hmac hmac;
    block key[PUDICA_HMAC_SIZE / sizeof(block)];
    pudica_hmac_init(&hmac, link_key);
    pudica_hmac(&hmac, (uint8_t *)key, (const uint8_t *)purpose, sizeof *purpose);
    pudica_ocb_init(&stream->cipher, key[0]);
    stream->sequence = 0;
}

bool channel_open(struct channel *channel, int fd, const uint8_t *link_key, unsigned lane,
                  enum end end)
{
    struct purpose purpose = {"pudica micron", lane, end, {{0}}};
    struct hello *ours = &purpose.hellos[end], *theirs = &purpose.hellos[!end];
    ours->version = CHANNEL_VERSION;
    system_random(ours->nonce, sizeof ours->nonce);
    size_t size =
        system_send(fd, ours, sizeof *ours) ? system_receive(fd, theirs, sizeof *theirs, true) : 0;
    if (!size)
        return false;
    expect(size == sizeof *theirs && theirs->version == CHANNEL_VERSION,
           "the other end speaks another version");

    guard_open(CHANNEL_GUARD);
    start_stream(&channel->out, link_key, &purpose);
    purpose.sender = !end;
    start_stream(&channel->in, link_key, &purpose);
    guard_close(CHANNEL_GUARD);
    wipe_scratch();
    return true;
}

static block next_nonce(struct stream *stream)
{
    return (block){stream->sequence++};
}

bool channel_send(struct channel *channel, int fd, void *message, size_t size)
{
    struct stream *stream = &channel->out;
    guard_open(CHANNEL_GUARD);
    ((block *)message)[size / sizeof(block)] =
        pudica_ocb_seal(&stream->cipher, next_nonce(stream), (block){0}, message, message, size);
    guard_close(CHANNEL_GUARD);
    wipe_scratch();
    return system_send(fd, message, size + TAG_SIZE);
}

size_t channel_receive(struct channel *channel, int fd, void *message, size_t room, bool is_due)
{
    struct stream *stream = &channel->in;
    size_t size = system_receive(fd, message, room + TAG_SIZE, is_due);
    if (!size)
        return 0;
    expect(size > TAG_SIZE && size % sizeof(block) == 0, "a message has the wrong size");
    size -= TAG_SIZE;
    guard_open(CHANNEL_GUARD);
    bool is_authentic = pudica_ocb_open(&stream->cipher, next_nonce(stream), (block){0}, message,
                                        message, size, ((block *)message)[size / sizeof(block)]);
    guard_close(CHANNEL_GUARD);
    wipe_scratch();
    expect(is_authentic, "a message was altered, forged, replayed or out of order");
    return size;
}

void channel_renew(uint8_t link_key[LINK_KEY_SIZE], const uint8_t nonce[LINK_KEY_SIZE])
{
    struct pudica_hmac hmac;
    pudica_hmac_init(&hmac, link_key);
    pudica_hmac(&hmac, link_key, nonce, LINK_KEY_SIZE);
    explicit_bzero(&hmac, sizeof hmac);
    wipe_scratch();
}
