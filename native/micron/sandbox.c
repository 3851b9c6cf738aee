#include "sandbox.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link.h"
#include "system.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define SKIP_IF(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, count, 0)
#define SKIP_UNLESS(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count)
#define ALLOW(value) SKIP_UNLESS(value, 1), RETURN(SECCOMP_RET_ALLOW)
#define KILL RETURN(SECCOMP_RET_KILL_PROCESS)
#define LENGTH(array) (sizeof(array) / sizeof(array)[0])

#define HEAP_RESERVE (256 * 1024)

/* Only the filter gives this call this error, which shows that the filter is in force. */
#define PROBE_CALL SYS_getppid
#define PROBE_ERROR ENOTRECOVERABLE

static const struct sock_filter rules[] = {
    LOAD(arch),
    SKIP_IF(AUDIT_ARCH_X86_64, 1),
    KILL,
    LOAD(nr),
    ALLOW(SYS_getrandom),
    ALLOW(SYS_pause),
    ALLOW(SYS_restart_syscall),
    ALLOW(SYS_exit_group),
    SKIP_UNLESS(PROBE_CALL, 1),
    RETURN(SECCOMP_RET_ERRNO | PROBE_ERROR),

    SKIP_UNLESS(SYS_futex, 10),
    LOAD(args[1]),
    ALLOW(FUTEX_WAIT_PRIVATE),
    ALLOW(FUTEX_WAIT_BITSET_PRIVATE),
    ALLOW(FUTEX_WAIT_BITSET_PRIVATE | FUTEX_CLOCK_REALTIME),
    ALLOW(FUTEX_WAKE_PRIVATE),
    KILL,

    SKIP_UNLESS(SYS_writev, 4),
    LOAD(args[0]),
    ALLOW(STDERR_FILENO),
    KILL,

    SKIP_IF(SYS_sendto, 2),
    SKIP_IF(SYS_recvfrom, 1),
    KILL,
    LOAD(args[0]), /* must be one of the lanes, whose rules follow */
};

void sandbox_refuse_dumps(void)
{
    expect(!prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) && prctl(PR_GET_DUMPABLE, 0, 0, 0, 0) == 0,
           "the key process is still dumpable");
}

/* libcrypto allocates a little for each thread, and malloc will get no more from the kernel. */
static void reserve_heap(void)
{
    expect(mallopt(M_ARENA_MAX, 1) && mallopt(M_MMAP_MAX, 0) && mallopt(M_TRIM_THRESHOLD, -1),
           "cannot configure malloc");
    void *volatile reserve = malloc(HEAP_RESERVE);
    expect(reserve, "out of memory");
    free(reserve);
}

void sandbox_enter(void)
{
    reserve_heap();
    struct sock_filter code[LENGTH(rules) + 2 * MAX_LANES + 1];
    struct sock_fprog program = {0, code};
    for (size_t i = 0; i < LENGTH(rules); i++)
        code[program.len++] = rules[i];
    for (unsigned lane = 0; lane < channel_link.lanes; lane++) {
        code[program.len++] = (struct sock_filter)SKIP_UNLESS((uint32_t)channel_link.fds[lane], 1);
        code[program.len++] = (struct sock_filter)RETURN(SECCOMP_RET_ALLOW);
    }
    code[program.len++] = (struct sock_filter)KILL;

    expect(
        !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
            !syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) &&
            syscall(PROBE_CALL) == -1 && errno == PROBE_ERROR,
        "the key process's seccomp filter is not in force");
}
