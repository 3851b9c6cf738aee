#include "address.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

union endpoint {
    struct sockaddr any;
    struct sockaddr_un path;
    struct sockaddr_in port;
};

static int open_socket(const char *address, int (*attach)(int, const struct sockaddr *, socklen_t))
{
    union endpoint at = {.path.sun_family = AF_UNIX};
    socklen_t size = sizeof at.path;
    if (address[0] != '/') {
        at.port = (struct sockaddr_in){.sin_family = AF_INET,
                                       .sin_port = htons((uint16_t)atoi(address)),
                                       .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
        size = sizeof at.port;
    } else if (strlen(address) < sizeof at.path.sun_path) {
        strcpy(at.path.sun_path, address);
    } else {
        errno = ENAMETOOLONG;
        return -1;
    }
    int fd = socket(at.any.sa_family, SOCK_STREAM, 0);
    return fd < 0 || attach(fd, &at.any, size) ? -1 : fd;
}

/* With _GNU_SOURCE, these two take a union in place of the pointer. */
static int as_client(int fd, const struct sockaddr *at, socklen_t size)
{
    return connect(fd, at, size);
}

static int as_server(int fd, const struct sockaddr *at, socklen_t size)
{
    return bind(fd, at, size) || listen(fd, 1);
}

static int without_delay(int fd)
{
    if (fd >= 0) /* a unix socket refuses, and has no delay */
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

int connect_to(const char *address)
{
    return without_delay(open_socket(address, as_client));
}

int accept_one(const char *address)
{
    int listener = open_socket(address, as_server);
    if (listener < 0)
        return -1;
    int fd = accept(listener, NULL, NULL);
    close(listener);
    return without_delay(fd);
}
