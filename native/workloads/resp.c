#include "resp.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "address.h"

#define READ_SIZE (1 << 16)
#define LONGEST_REPLY (1 << 24)

void quit(enum exit_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    exit(status);
}

void *zeroed(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        quit(TROUBLE, "the generator is out of memory");
    explicit_bzero(memory, count * size); /* takes the page faults before the clock runs */
    return memory;
}

/* Returns the buffer's end, after which there is room for `size` bytes. */
static char *room(struct buffer *buffer, size_t size)
{
    if (buffer->start && (buffer->start == buffer->end || buffer->capacity - buffer->end < size)) {
        memmove(buffer->data, buffer->data + buffer->start, buffer->end -= buffer->start);
        buffer->start = 0;
    }
    if (buffer->capacity - buffer->end < size &&
        !(buffer->data = realloc(buffer->data, buffer->capacity = 2 * (buffer->end + size))))
        quit(TROUBLE, "the generator is out of memory");
    return buffer->data + buffer->end;
}

void write_digits(char *to, size_t count, uint64_t number)
{
    for (; count--; number /= 10)
        to[count] = (char)('0' + number % 10);
}

uint64_t read_digits(const char *from, size_t count)
{
    uint64_t number = 0;
    for (size_t i = 0; i < count; i++) {
        if (from[i] < '0' || from[i] > '9')
            return UINT64_MAX;
        number = 10 * number + (uint64_t)(from[i] - '0');
    }
    return count && count < 20 ? number : UINT64_MAX;
}

bool is_text(struct bytes bytes, const char *text)
{
    return bytes.size == strlen(text) && !memcmp(bytes.at, text, bytes.size);
}

static void put_header(struct link *link, char type, size_t number)
{
    size_t digits = 1;
    for (size_t rest = number; rest >= 10; rest /= 10)
        digits++;
    char *at = room(&link->out, digits + 3);
    *at = type;
    write_digits(at + 1, digits, number);
    memcpy(at + 1 + digits, "\r\n", 2);
    link->out.end += digits + 3;
}

void put_command(struct link *link, unsigned words)
{
    put_header(link, '*', words);
}

void put_bytes(struct link *link, const void *data, size_t size)
{
    put_header(link, '$', size);
    memcpy(mempcpy(room(&link->out, size + 2), data, size), "\r\n", 2);
    link->out.end += size + 2;
}

void put_text(struct link *link, const char *text)
{
    put_bytes(link, text, strlen(text));
}

bool send_some(struct link *link)
{
    struct buffer *out = &link->out;
    if (out->start == out->end)
        return true;
    ssize_t sent =
        send(link->fd, out->data + out->start, out->end - out->start, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN)
        quit(TROUBLE, "the server closed a connection");
    out->start += sent < 0 ? 0 : (size_t)sent;
    return out->start == out->end;
}

void receive_some(struct link *link)
{
    if (link->in.end - link->in.start > LONGEST_REPLY)
        quit(WRONG_ANSWER, "a reply has no end");
    ssize_t got = recv(link->fd, room(&link->in, READ_SIZE), READ_SIZE, MSG_DONTWAIT);
    if (!got || (got < 0 && errno != EAGAIN))
        quit(TROUBLE, "the server closed a connection");
    link->in.end += got < 0 ? 0 : (size_t)got;
}

const struct reply *take_reply(struct link *link)
{
    static struct reply reply;
    if (link->in.start == link->in.end)
        return NULL;
    const char *at = link->in.data + link->in.start, *end = link->in.data + link->in.end;
    reply.type = *at;
    reply.count = 0;
    for (size_t awaited = 1; awaited; awaited--) {
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        if (!newline)
            return NULL;
        char type = *at;
        if (newline - at < 2 || !memchr("+-:$*", type, 5) || reply.count == MOST_ITEMS)
            quit(WRONG_ANSWER, "a reply is malformed");
        struct bytes item = {at + 1, (size_t)(newline - at) - 2};
        if (type == '-')
            quit(WRONG_ANSWER, "the server answered %.*s", item.size > 200 ? 200 : (int)item.size,
                 item.at);
        at = newline + 1;
        if (type == '$' || type == '*') {
            uint64_t length = read_digits(item.at, item.size);
            if (length > LONGEST_REPLY)
                quit(WRONG_ANSWER, "a reply is nil or malformed");
            if (type == '*') {
                awaited += length;
                continue;
            }
            if ((size_t)(end - at) < length + 2)
                return NULL;
            item = (struct bytes){at, length};
            at += length + 2;
        }
        reply.items[reply.count++] = item;
    }
    link->in.start = (size_t)(at - link->in.data);
    return &reply;
}

const struct reply *await_reply(struct link *link)
{
    const struct reply *reply;
    while (!(reply = take_reply(link))) {
        struct pollfd event = {link->fd, send_some(link) ? POLLIN : POLLIN | POLLOUT, 0};
        if (!poll(&event, 1, 1000 * PATIENCE_SECONDS))
            quit(TROUBLE, "the server gave no answer for %d s", PATIENCE_SECONDS);
        receive_some(link);
    }
    return reply;
}

void open_link(struct link *link, const char *address)
{
    *link = (struct link){.fd = connect_to(address)};
    if (link->fd < 0)
        quit(TROUBLE, "cannot connect to the server: %s", strerror(errno));
    /* Either way there is a first exchange, so that no timed request waits for the accept. */
    const char *password = getenv("REDISCLI_AUTH");
    put_command(link, password ? 2 : 1);
    put_text(link, password ? "AUTH" : "PING");
    if (password)
        put_text(link, password);
    await_reply(link);
}
