/* Passes a heartbeat on to the key process, as if the over-read were there. */
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

#include "../../service/service.h"
#include "front.h"

#define INNER_HEARTBEAT 0x81
#define MAX_CLAIMED 0x8000 /* fits the socket's buffer */

bool __real_heartbeat_answer(int client, const struct pudica_request *request);

bool __wrap_heartbeat_answer(int client, const struct pudica_request *request)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct {
        struct pudica_reply_header header;
        uint8_t body[MAX_CLAIMED];
    } reply;
    /* The lab gives it a lane of its own, so that operations go on meanwhile. */
    unsigned lane = options.threads;
    struct heartbeat beat;
    memcpy(&beat, request->body, sizeof beat);
    if (request->header.command != INNER_HEARTBEAT || request->header.size < sizeof beat ||
        beat.size > MAX_CLAIMED || lane >= channel_link.lanes)
        return __real_heartbeat_answer(client, request);

    pthread_mutex_lock(&lock);
    for (size_t done = 0; done < beat.size; done += PUDICA_MAX_BYTES) {
        struct call call = {.mode = MODE_HEARTBEAT};
        struct answer answer;
        struct heartbeat rest = {beat.address + done, beat.size - done};
        memcpy(call.input, &rest, sizeof rest);
        front_call(lane, &call, &answer);
        memcpy(reply.body + done, answer.output, sizeof answer.output);
    }
    reply.header =
        (struct pudica_reply_header){PUDICA_PROTOCOL_VERSION, PUDICA_OK, 0, (uint32_t)beat.size};
    send(client, &reply, sizeof reply.header + beat.size, MSG_NOSIGNAL);
    pthread_mutex_unlock(&lock);
    return true;
}
