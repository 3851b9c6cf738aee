#include "family.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "results.h"
#include "system.h"

#define HIGH_NUMBERS 512
#define NO_DESCRIPTOR "no descriptor is left for the channel: raise `ulimit -n`"

_Static_assert(sizeof plan <= 24 * 1024, "plan.S must have room for it");

struct family family;

static int raised(int fd)
{
    long high = SYSTEM(fcntl, fd, F_DUPFD_CLOEXEC, HIGH_NUMBERS);
    /* Under a low limit, it must at least not stand in for a closed stdout. */
    if (high < 0 && fd <= STDERR_FILENO &&
        (high = SYSTEM(fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) < 0)
        stop(NO_DESCRIPTOR);
    if (high < 0)
        return fd;
    SYSTEM(close, fd);
    return (int)high;
}

void new_pair(int ends[2])
{
    if (SYSTEM(socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        stop(NO_DESCRIPTOR);
    for (int i = 0; i < 2; i++)
        system_limit_waits(ends[i] = raised(ends[i]), family.patience);
}

/* A message of one byte, with room for one descriptor. */
struct parcel {
    struct msghdr message;
    struct iovec data;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct cmsghdr *wrap(struct parcel *parcel)
{
    memset(parcel, 0, sizeof *parcel);
    parcel->data = (struct iovec){&parcel->byte, 1};
    parcel->message = (struct msghdr){.msg_iov = &parcel->data,
                                      .msg_iovlen = 1,
                                      .msg_control = parcel->control,
                                      .msg_controllen = sizeof parcel->control};
    return (struct cmsghdr *)parcel->control;
}

static bool has_crossed(long number, int socket, struct parcel *parcel, int flags)
{
    long result;
    do
        result = checked_call(number, (long[6]){socket, (long)&parcel->message, flags});
    while (result == -EINTR);
    if (result < 0 && result != -EPIPE && result != -ECONNRESET)
        stop("cannot pass a lane on: %s", strerrordesc_np((int)-result));
    return result > 0;
}

bool send_descriptor(int socket, int fd)
{
    struct parcel parcel;
    struct cmsghdr *rights = wrap(&parcel);
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    return has_crossed(SYS_sendmsg, socket, &parcel, MSG_NOSIGNAL);
}

int receive_descriptor(int socket)
{
    int fd;
    struct parcel parcel;
    struct cmsghdr *rights = wrap(&parcel);
    if (!has_crossed(SYS_recvmsg, socket, &parcel, MSG_CMSG_CLOEXEC))
        return -1;
    if (rights->cmsg_len != CMSG_LEN(sizeof fd) || rights->cmsg_type != SCM_RIGHTS)
        stop(parcel.message.msg_flags & MSG_CTRUNC ? NO_DESCRIPTOR : "a lane did not arrive");
    memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    return raised(fd);
}

void ties_clear(struct ties *ties)
{
    memset(ties, -1, sizeof *ties);
}

void ties_make(struct ties all[MICRON_SIDES])
{
    int ends[2] = {-1, family.ties.lifeline};
    if (family.side == MAIN)
        new_pair(ends);
    EACH_SIDE(side, EVERY_SIDE) ties_clear(&all[side]);
    all[MAIN].lifeline = ends[0];
    EACH_SIDE(side, members_of(family.side) & ~SET_OF(MAIN))
    {
        if ((all[side].lifeline = (int)SYSTEM(fcntl, ends[1], F_DUPFD_CLOEXEC, ends[1])) < 0)
            stop(NO_DESCRIPTOR);
    }
    if (family.side == MAIN)
        SYSTEM(close, ends[1]);
    EACH_SIDE(caller, members_of(family.side)) EACH_SIDE(callee, plan.sides[caller].reaches)
    {
        new_pair(ends);
        all[caller].doors[OUTWARD][callee] = ends[0];
        all[callee].doors[INWARD][caller] = ends[1];
    }
}

void ties_close(struct ties *ties)
{
    EACH_SIDE(side, EVERY_SIDE)
    {
        for (enum way way = OUTWARD; way <= INWARD; way++)
            if (ties->doors[way][side] >= 0)
                SYSTEM(close, ties->doors[way][side]);
    }
    if (ties->lifeline >= 0)
        SYSTEM(close, ties->lifeline);
    ties_clear(ties);
}

bool ties_send(int socket, const struct ties *ties)
{
    EACH_SIDE(side, EVERY_SIDE)
    {
        for (enum way way = OUTWARD; way <= INWARD; way++)
            if (ties->doors[way][side] >= 0 && !send_descriptor(socket, ties->doors[way][side]))
                return false;
    }
    return send_descriptor(socket, ties->lifeline);
}

bool ties_receive(int socket, struct ties *ties, unsigned root)
{
    ties_clear(ties);
    EACH_SIDE(side, EVERY_SIDE)
    {
        if (has_door(root, family.side, side))
            ties->doors[OUTWARD][side] = receive_descriptor(socket);
        if (has_door(root, side, family.side))
            ties->doors[INWARD][side] = receive_descriptor(socket);
    }
    return (ties->lifeline = receive_descriptor(socket)) >= 0;
}
