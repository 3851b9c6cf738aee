#include "connection.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "../kernel/ioctl.h"

#ifndef TIMEOUT_SECONDS
#define TIMEOUT_SECONDS 30
#endif

static int connect_to(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS}; /* for a full backlog */
    memcpy(address.sun_path, path, strnlen(path, sizeof address.sun_path - 1));
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) ||
        TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address))) {
        close(fd);
        return -1;
    }
    return fd;
}

struct connection *connection_open(const char *path)
{
    struct stat status;
    if (stat(path, &status))
        return NULL;
    bool is_device = S_ISCHR(status.st_mode);
    int fd = is_device ? open(path, O_RDWR | O_CLOEXEC | O_NOCTTY) : connect_to(path);
    if (fd < 0)
        return NULL;
    struct connection *connection = fstat(fd, &status) ? NULL : calloc(1, sizeof *connection);
    if (!connection) {
        close(fd);
        return NULL;
    }
    connection->fd = fd;
    connection->is_device = is_device;
    connection->opener = getpid();
    connection->file_system = status.st_dev;
    connection->inode = status.st_ino;
    return connection;
}

static bool still_open(const struct connection *connection)
{
    struct stat status;
    return !fstat(connection->fd, &status) && status.st_dev == connection->file_system &&
           status.st_ino == connection->inode;
}

bool connection_is_ours(const struct connection *connection)
{
    return connection->opener == getpid() && still_open(connection);
}

void connection_close(struct connection *connection)
{
    if (still_open(connection))
        close(connection->fd);
    free(connection);
}

static bool send_all(int fd, const void *data, size_t size)
{
    for (size_t sent = 0; sent < size;) {
        ssize_t put =
            TEMP_FAILURE_RETRY(send(fd, (const char *)data + sent, size - sent, MSG_NOSIGNAL));
        if (put < 0)
            return false;
        sent += (size_t)put;
    }
    return true;
}

static int64_t milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* A deadline, because the program's signals would start a socket's own timeout afresh. */
static bool wait_for_input(int fd, int64_t deadline)
{
    struct pollfd waited = {.fd = fd, .events = POLLIN};
    for (int64_t left; (left = deadline - milliseconds()) > 0;) {
        int ready = poll(&waited, 1, (int)left);
        if (ready > 0 || (ready < 0 && errno != EINTR))
            return ready > 0;
    }
    errno = ETIMEDOUT;
    return false;
}

static bool header_valid(const struct pudica_reply_header *header)
{
    return header->version == PUDICA_PROTOCOL_VERSION && header->size <= PUDICA_MAX_BODY;
}

/* Returns how much came: no less than the header announces, if that fits. */
static ssize_t receive_reply(int fd, struct pudica_reply *reply)
{
    int64_t deadline = milliseconds() + 1000 * TIMEOUT_SECONDS;
    size_t received = 0;
    while (received < sizeof reply->header ||
           (header_valid(&reply->header) && received < sizeof reply->header + reply->header.size)) {
        if (!wait_for_input(fd, deadline))
            return -1;
        ssize_t got =
            TEMP_FAILURE_RETRY(recv(fd, (char *)reply + received, sizeof *reply - received, 0));
        if (got == 0)
            errno = ECONNRESET;
        if (got <= 0)
            return -1;
        received += (size_t)got;
    }
    return (ssize_t)received;
}

bool connection_exchange(struct connection *connection, const struct pudica_request *request,
                         struct pudica_reply *reply)
{
    uint32_t size = sizeof request->header + request->header.size;
    ssize_t received;
    if (connection->is_device) {
        struct mimosa_exchange call = {.version = MIMOSA_VERSION,
                                       .request_size = size,
                                       .reply_capacity = sizeof *reply,
                                       .request = (uintptr_t)request,
                                       .reply = (uintptr_t)reply};
        received = TEMP_FAILURE_RETRY(ioctl(connection->fd, MIMOSA_EXCHANGE, &call));
    } else {
        bool sent = send_all(connection->fd, request, size);
        received = sent ? receive_reply(connection->fd, reply) : -1;
    }
    if (received < 0)
        return false;
    errno = EPROTO;
    return (size_t)received >= sizeof reply->header && header_valid(&reply->header) &&
           (size_t)received == sizeof reply->header + reply->header.size;
}
