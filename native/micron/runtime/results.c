#include "results.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>

#include "gate.h"
#include "system.h"

#define MAX_ERRNO 4095
#define MAX_PID (1 << 22)
#define FOLLOWED_DESCRIPTORS 65536
#define SURVEYED_DESCRIPTORS 1024

/* Sets of errors. They are wide, as a file system or a driver may report almost anything. */
typedef unsigned __int128 errors;
#define ERROR(number) ((errors)1 << (number))
#define ERRORS(first, last) (ERROR((last) + 1) - ERROR(first))
#define OF_ANY_CALL                                                                                \
    (ERROR(EINVAL) | ERROR(EFAULT) | ERROR(ENOMEM) | ERROR(EPERM) | ERROR(EACCES) | ERROR(ENOSYS))
#define OF_WAITS (ERROR(EINTR) | ERROR(EAGAIN) | ERROR(ETIMEDOUT) | ERROR(EDEADLK))
#define OF_DESCRIPTORS (ERROR(EBADF) | ERROR(EMFILE) | ERROR(ENFILE) | ERROR(ENODEV))
#define OF_SOCKETS                                                                                 \
    (OF_WAITS | OF_DESCRIPTORS | ERRORS(ENOTSOCK, EINPROGRESS) | ERROR(EPIPE) | ERROR(EPROTO) |    \
     ERROR(ENONET) | ERROR(EIO) | ERROR(EBADMSG))
#define OF_FILES                                                                                   \
    (OF_WAITS | OF_DESCRIPTORS | ERRORS(ENOENT, E2BIG) | ERRORS(EBUSY, EMLINK) | ERROR(ERANGE) |   \
     ERRORS(ENAMETOOLONG, ELOOP) | ERROR(ENODATA) | ERROR(EBADMSG) | ERROR(EOVERFLOW) |            \
     ERROR(EILSEQ) | ERROR(EOPNOTSUPP) | ERROR(ENOTCONN) | ERROR(ECONNABORTED) |                   \
     ERROR(EHOSTDOWN) | ERRORS(ESTALE, ENOKEY))
#define OF_DATA (OF_FILES | OF_SOCKETS | ERROR(EDOM))

/* The call as it was made. `room` is what a length had said before the kernel replaced it. */
struct made {
    const long *argument;
    long result;
    socklen_t room;
    size_t control_room;
};
#define POINTER(type, n) ((type *)call->argument[n])
#define RULE(name) static bool name(const struct made *call)

static bool follows_descriptors;
static uint64_t open_descriptors[FOLLOWED_DESCRIPTORS / 64];

/* Notes whether a descriptor is open, and returns whether it was. */
static bool note(unsigned fd, bool is_open)
{
    if (!follows_descriptors || fd >= FOLLOWED_DESCRIPTORS)
        return false;
    uint64_t *word = &open_descriptors[fd / 64], bit = (uint64_t)1 << fd % 64;
    return bit & (is_open ? __atomic_fetch_or(word, bit, __ATOMIC_SEQ_CST)
                          : __atomic_fetch_and(word, ~bit, __ATOMIC_SEQ_CST));
}

void follow_descriptors(void)
{
    follows_descriptors = true;
    for (unsigned fd = 0; fd < SURVEYED_DESCRIPTORS; fd++)
        note(fd, SYSTEM(fcntl, fd, F_GETFD) >= 0);
}

static bool within(long value, long lowest, long highest)
{
    return value >= lowest && value <= highest;
}

static bool is_new(long fd)
{
    return within(fd, 0, INT_MAX) && !note((unsigned)fd, true);
}

static bool is_up_to(long result, size_t most)
{
    return result >= 0 && (size_t)result <= most;
}

static size_t total(const struct iovec *vector, size_t count)
{
    size_t sum = 0;
    while (count--)
        sum += vector[count].iov_len;
    return sum;
}

static bool is_time(long seconds, long part, long parts)
{
    return seconds >= 0 && within(part, 0, parts - 1);
}

static bool is_status(const struct stat *status)
{
    return status->st_size >= 0 && status->st_blocks >= 0 && status->st_blksize >= 0;
}

/* The kernel gives an address's whole length, even where it has cut the address short. */
static bool is_address_length(const void *address, const socklen_t *length)
{
    return !address || *length <= sizeof(struct sockaddr_storage);
}

/* With MSG_TRUNC, the result is the size of the whole datagram. */
static bool is_received(long result, size_t room, long flags)
{
    return is_up_to(result, flags & MSG_TRUNC ? INT_MAX : room);
}

/* clang-format off */
RULE(never) { return !call; }
RULE(zero) { return call->result == 0; }
RULE(number) { return within(call->result, 0, INT_MAX); }
RULE(position) { return call->result >= 0; }
RULE(permissions) { return within(call->result, 0, 0777); }
RULE(account) { return within(call->result, 0, UINT32_MAX); }
RULE(process) { return within(call->result, 1, MAX_PID); }
RULE(signal_number) { return within(call->result, 1, NSIG - 1); }
RULE(up_to_second) { return is_up_to(call->result, (size_t)call->argument[1]); }
RULE(up_to_third) { return is_up_to(call->result, (size_t)call->argument[2]); }
RULE(up_to_fourth) { return is_up_to(call->result, (size_t)call->argument[3]); }
RULE(new_descriptor) { return is_new(call->result); }
RULE(status_in_second) { return zero(call) && is_status(POINTER(struct stat, 1)); }
RULE(status_in_third) { return zero(call) && is_status(POINTER(struct stat, 2)); }
/* clang-format on */

RULE(up_to_vector)
{
    return is_up_to(call->result, total(POINTER(struct iovec, 1), (unsigned)call->argument[2]));
}

RULE(chosen_descriptor)
{
    note((unsigned)call->argument[1], true);
    return call->result == (int)call->argument[1];
}

RULE(of_fcntl)
{
    switch ((int)call->argument[1]) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC: return call->result >= (int)call->argument[2] && new_descriptor(call);
    case F_GETFD: return within(call->result, 0, FD_CLOEXEC);
    default: return number(call);
    }
}

RULE(of_signalfd)
{
    int given = (int)call->argument[0];
    return given == -1 ? new_descriptor(call) : call->result == given;
}

RULE(pair_in_first)
{
    return zero(call) && is_new(POINTER(int, 0)[0]) && is_new(POINTER(int, 0)[1]);
}

RULE(pair_in_fourth)
{
    return zero(call) && is_new(POINTER(int, 3)[0]) && is_new(POINTER(int, 3)[1]);
}

RULE(directory_entries)
{
    if (!up_to_third(call))
        return false;
    const long name = offsetof(struct dirent64, d_name);
    for (long at = 0, size; at < call->result; at += size) {
        const struct dirent64 *entry = (const void *)(POINTER(char, 1) + at);
        size = call->result - at > name ? entry->d_reclen : 0;
        if (!within(size, name + 1, call->result - at) || !memchr(entry->d_name, 0, size - name))
            return false;
    }
    return true;
}

RULE(terminated_path)
{
    return call->result > 0 && up_to_second(call) && !POINTER(char, 0)[call->result - 1];
}

RULE(address)
{
    return zero(call) && is_address_length(POINTER(void, 1), POINTER(socklen_t, 2));
}

RULE(accepted)
{
    return new_descriptor(call) && is_address_length(POINTER(void, 1), POINTER(socklen_t, 2));
}

RULE(received)
{
    return is_received(call->result, (size_t)call->argument[2], call->argument[3]) &&
           is_address_length(POINTER(void, 4), POINTER(socklen_t, 5));
}

RULE(up_to_message)
{
    const struct msghdr *message = POINTER(struct msghdr, 1);
    return is_up_to(call->result, total(message->msg_iov, message->msg_iovlen));
}

RULE(received_message)
{
    struct msghdr *message = POINTER(struct msghdr, 1);
    if (!is_received(call->result, total(message->msg_iov, message->msg_iovlen),
                     call->argument[2]) ||
        !is_address_length(message->msg_name, &message->msg_namelen) ||
        message->msg_controllen > call->control_room)
        return false;
    const char *end = (char *)message->msg_control + message->msg_controllen;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        if (!within((long)part->cmsg_len, sizeof *part, end - (char *)part))
            return false;
        if (part->cmsg_level == SOL_SOCKET && part->cmsg_type == SCM_RIGHTS)
            for (size_t i = 0; i < (part->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++)
                if (!is_new(((const int *)CMSG_DATA(part))[i]))
                    return false;
    }
    return true;
}

RULE(option)
{
    return zero(call) && (!call->room || *POINTER(socklen_t, 4) <= call->room);
}

RULE(polled)
{
    long ready = 0;
    for (unsigned i = 0; i < (unsigned)call->argument[1]; i++) {
        const struct pollfd *each = &POINTER(struct pollfd, 0)[i];
        if (each->revents & ~(each->events | POLLERR | POLLHUP | POLLNVAL))
            return false;
        ready += each->revents != 0;
    }
    return call->result == ready;
}

RULE(selected)
{
    return within(call->result, 0, 3 * (long)(int)call->argument[0]);
}

RULE(microseconds)
{
    const struct timeval *time = POINTER(struct timeval, 0);
    return zero(call) && (!time || is_time(time->tv_sec, time->tv_usec, 1000000));
}

RULE(nanoseconds)
{
    const struct timespec *time = POINTER(struct timespec, 1);
    return zero(call) && (!time || is_time(time->tv_sec, time->tv_nsec, 1000000000));
}

/* Up to 256 bytes always come whole. */
RULE(random_bytes)
{
    size_t size = (size_t)call->argument[1];
    return size <= 256 ? call->result == (long)size : call->result > 0 && up_to_second(call);
}

RULE(mapping)
{
    if (call->argument[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE))
        return call->result == call->argument[0];
    return call->result > 0 && call->result % PAGE_BYTES == 0;
}

RULE(groups)
{
    int room = (int)call->argument[0];
    return within(call->result, 0, room ? room : NGROUPS_MAX);
}

RULE(system_names)
{
    const size_t size = sizeof POINTER(struct utsname, 0)->sysname;
    for (size_t at = 0; at < sizeof(struct utsname); at += size)
        if (!memchr(POINTER(char, 0) + at, 0, size))
            return false;
    return zero(call);
}

RULE(waited_for)
{
    int asked = (int)call->argument[0];
    if (call->result == 0)
        return call->argument[2] & WNOHANG;
    return asked > 0 ? call->result == asked : process(call);
}

static const struct rule {
    const char *name;
    bool (*accepts)(const struct made *call);
    errors errors;
} rules[] = {
#define CALL(name, class, result, errors) [SYS_##name] = {#name, result, OF_ANY_CALL | (errors)},
#include "system_calls.def"
};

const char *call_name(long number)
{
    return (size_t)number < LENGTH(rules) ? rules[number].name : NULL;
}

long checked_call(long number, const long arguments[6])
{
    const struct rule *rule = &rules[number];
    struct made call = {.argument = arguments};
    if (number == SYS_close) /* before another thread can be given the number */
        note((unsigned)arguments[0], false);
    else if (number == SYS_getsockopt && arguments[4])
        call.room = *(socklen_t *)arguments[4];
    else if (number == SYS_recvmsg && arguments[1])
        call.control_room = ((struct msghdr *)arguments[1])->msg_controllen;

    long result = call.result = gate(number, arguments);
    bool is_possible = within(result, -MAX_ERRNO, -1) ? -result < 128 && rule->errors >> -result & 1
                                                      : rule->accepts(&call);
    expect(is_possible, "the system call %s gave a result that it cannot have", rule->name);
    return result;
}
