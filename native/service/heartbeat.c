/* A deliberate Heartbleed. Only lab builds contain this file. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "over_read.h"
#include "service.h"

#define HEARTBEAT 0x80
#define MAX_CLAIMED (1 << 20)

struct heartbeat {
    uint64_t address; /* zero, or where a second bug has pointed the payload */
    uint64_t claimed_size;
};

static void send_all(int client, const uint8_t *data, size_t size)
{
    struct pollfd writable = {client, POLLOUT, 0};
    while (size && poll(&writable, 1, 5000) == 1) {
        ssize_t put = send(client, data, size, MSG_NOSIGNAL);
        if (put < 0 && errno != EAGAIN)
            return;
        if (put > 0)
            data += put, size -= (size_t)put;
    }
}

bool heartbeat_answer(int client, const struct pudica_request *request)
{
    static _Thread_local uint8_t *payload;
    static _Thread_local uint8_t *reply;
    struct heartbeat beat;
    if (request->header.command != HEARTBEAT || !pudica_header_valid(&request->header) ||
        request->header.size < sizeof beat)
        return false;
    memcpy(&beat, request->body, sizeof beat);
    struct pudica_reply_header header = {PUDICA_PROTOCOL_VERSION, PUDICA_OK, 0,
                                         (uint32_t)beat.claimed_size};
    if (!payload)
        payload = malloc(PUDICA_MAX_BODY);
    if (!reply)
        reply = malloc(sizeof header + MAX_CLAIMED);
    if (!payload || !reply || beat.claimed_size > MAX_CLAIMED)
        return false;

    memcpy(payload, request->body + sizeof beat, request->header.size - sizeof beat);
    memcpy(reply, &header, sizeof header);
    /* The bug: the claimed size is never compared with what arrived. */
    over_read(reply + sizeof header, beat.address ? (const void *)beat.address : payload,
              beat.claimed_size);
    send_all(client, reply, sizeof header + beat.claimed_size);
    return true;
}
