/* The listening socket, and who may connect to it. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "service.h"

/* Only a socket that nobody listens on may be replaced. */
static void remove_if_stale(const struct sockaddr_un *address)
{
    struct stat status;
    if (lstat(address->sun_path, &status) || !S_ISSOCK(status.st_mode))
        return;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connect(probe, (const struct sockaddr *)address, sizeof *address) && errno == ECONNREFUSED)
        unlink(address->sun_path);
    close(probe);
}

int listener_open(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(options.socket_path);
    if (length == 0 || length >= sizeof address.sun_path)
        die("a socket path has 1 to %zu bytes", sizeof address.sun_path - 1);
    memcpy(address.sun_path, options.socket_path, length);
    remove_if_stale(&address);

    /* With guests allowed the file is open to all, and listener_admits decides. */
    umask(options.user_count || options.group_count ? 0111 : 0177);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) ||
        listen(listener, SOMAXCONN))
        die("cannot listen on the socket: %s", strerror(errno));
    return listener;
}

static bool listed(unsigned id, const unsigned *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (list[i] == id)
            return true;
    return false;
}

bool listener_admits(int client)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &size))
        return false;
    if (peer.uid == geteuid() || listed(peer.uid, options.users, options.user_count) ||
        listed(peer.gid, options.groups, options.group_count))
        return true;

    gid_t groups[1024];
    size = sizeof groups;
    if (getsockopt(client, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
        return false;
    for (size_t i = 0; i < size / sizeof groups[0]; i++)
        if (listed(groups[i], options.groups, options.group_count))
            return true;
    return false;
}
