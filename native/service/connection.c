#include "connection.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>

enum progress { DONE, LATER, GONE };

static enum progress failure(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR) ? LATER : GONE;
}

int64_t connection_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* The clock runs from a message's first stall, so trickling bytes does not wind it back. */
static void begin_stall(struct connection *c, short event)
{
    if (__atomic_load_n(&c->stalled_for, __ATOMIC_RELAXED))
        return;
    __atomic_store_n(&c->stalled_since, connection_clock(), __ATOMIC_RELAXED);
    __atomic_store_n(&c->stalled_for, event, __ATOMIC_RELEASE);
}

static void end_stall(struct connection *c)
{
    __atomic_store_n(&c->stalled_for, 0, __ATOMIC_RELAXED);
}

void connection_check_stall(struct connection *c, int64_t now)
{
    struct pollfd awaited = {c->fd, __atomic_load_n(&c->stalled_for, __ATOMIC_ACQUIRE), 0};
    if (!awaited.events ||
        now - __atomic_load_n(&c->stalled_since, __ATOMIC_RELAXED) < options.stall_ms)
        return;
    /* A client that has done its part, and only waits for a free worker, is not to blame. */
    if (poll(&awaited, 1, 0) == 0)
        shutdown(c->fd, SHUT_RDWR);
}

/* How many bytes the first request in the buffer needs, as far as those that are there tell. */
static size_t request_size(const struct connection *c)
{
    const struct pudica_request_header *header = &c->request.header;
    bool has_body = c->received >= sizeof *header && pudica_header_valid(header);
    return sizeof *header + (has_body ? header->size : 0);
}

/* It takes all that fits, so one call brings a header, its body, and any requests behind it. */
static enum progress receive_request(struct connection *c)
{
    while (c->received < request_size(c)) {
        size_t room = sizeof c->request - c->received;
        ssize_t got = recv(c->fd, (char *)&c->request + c->received, room, 0);
        if (got <= 0)
            return failure(got);
        c->received += (size_t)got;
    }
    /* After a bad header there is no telling where the next request starts. */
    c->close_after_reply = !pudica_header_valid(&c->request.header);
    return DONE;
}

static void remove_request(struct connection *c, size_t size)
{
    c->received -= size;
    memmove(&c->request, (char *)&c->request + size, c->received);
}

/* What to wait for between requests. */
static uint32_t next_events(struct connection *c)
{
    /* No input will announce a request that is here already. Room for its reply gives it a turn. */
    if (c->received >= request_size(c))
        return EPOLLIN | EPOLLOUT;
    if (c->received)
        begin_stall(c, POLLIN);
    return EPOLLIN;
}

static enum progress send_reply(struct connection *c)
{
    while (c->sent < c->reply_size) {
        ssize_t put =
            send(c->fd, (char *)&c->reply + c->sent, c->reply_size - c->sent, MSG_NOSIGNAL);
        if (put <= 0)
            return failure(put);
        c->sent += (size_t)put;
    }
    explicit_bzero(&c->reply, c->reply_size);
    c->sent = c->reply_size = 0;
    return c->close_after_reply ? GONE : DONE;
}

uint32_t connection_advance(struct connection *c, struct pudica_worker *worker)
{
    if (c->reply_size == 0) {
        enum progress progress = receive_request(c);
        if (progress != DONE)
            return progress == LATER ? next_events(c) : 0;
        end_stall(c);
        size_t size = request_size(c);
#ifdef PUDICA_LAB
        if (heartbeat_answer(c->fd, &c->request)) {
            remove_request(c, size);
            return next_events(c);
        }
#endif
        pudica_answer(worker, &worker->job, &keyring, &c->request, &c->reply);
        remove_request(c, size);
        c->reply_size = sizeof c->reply.header + c->reply.header.size;
    }
    enum progress progress = send_reply(c);
    if (progress == LATER) {
        begin_stall(c, POLLOUT);
        return EPOLLOUT;
    }
    end_stall(c);
    return progress == DONE ? next_events(c) : 0;
}
