/*
 * pudica-launch GATE_FD FOLDER WATCH PROGRAM ARG...
 *
 * Waits until the supervisor has attached, arranges for it to see the system calls that it cares
 * about, and becomes PROGRAM. WATCH is a number of `enum watch`.
 */
#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_openat2
#define SYS_openat2 437
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define IF_EQUAL(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), RETURN(action)
#define UNLESS_EQUAL(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), RETURN(action)

enum watch { WATCH_NOTHING, WATCH_FILES_AND_MEMORY, WATCH_OUTPUT };

static int install_filter(enum watch watch)
{
    unsigned watched = watch != WATCH_NOTHING ? SECCOMP_RET_TRACE : SECCOMP_RET_ALLOW;
    unsigned others = watch == WATCH_OUTPUT ? SECCOMP_RET_TRACE : SECCOMP_RET_ALLOW;
    struct sock_filter code[] = {
        LOAD(arch),
        UNLESS_EQUAL(AUDIT_ARCH_X86_64, SECCOMP_RET_ALLOW),
        LOAD(nr),
        IF_EQUAL(SYS_open, watched),
        IF_EQUAL(SYS_openat, watched),
        IF_EQUAL(SYS_openat2, watched),
        IF_EQUAL(SYS_execve, watched),
        IF_EQUAL(SYS_execveat, watched),
        IF_EQUAL(SYS_munmap, watched),
        IF_EQUAL(SYS_mremap, watched),
        IF_EQUAL(SYS_madvise, watched),
        IF_EQUAL(SYS_brk, watched),
        /* These are frequent, and carry no data out. */
        IF_EQUAL(SYS_read, SECCOMP_RET_ALLOW),
        IF_EQUAL(SYS_recvfrom, SECCOMP_RET_ALLOW),
        IF_EQUAL(SYS_epoll_wait, SECCOMP_RET_ALLOW),
        IF_EQUAL(SYS_epoll_ctl, SECCOMP_RET_ALLOW),
        IF_EQUAL(SYS_poll, SECCOMP_RET_ALLOW),
        IF_EQUAL(SYS_futex, SECCOMP_RET_ALLOW),
        IF_EQUAL(SYS_getrandom, SECCOMP_RET_ALLOW),
        IF_EQUAL(SYS_clock_nanosleep, SECCOMP_RET_ALLOW),
        UNLESS_EQUAL(SYS_prctl, others),
        LOAD(args[0]),
        IF_EQUAL(PR_SET_DUMPABLE, SECCOMP_RET_TRACE),
        IF_EQUAL(PR_GET_DUMPABLE, SECCOMP_RET_TRACE),
        RETURN(others),
    };
    struct sock_fprog program = {sizeof code / sizeof code[0], code};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0);
}

int main(int argc, char **argv)
{
    char go;
    if (argc < 5 || read(atoi(argv[1]), &go, 1) != 1)
        return 127;
    close(atoi(argv[1]));

    const char *failed = argv[4];
    if (chdir(argv[2]))
        failed = argv[2];
    else if (install_filter(atoi(argv[3])))
        failed = "seccomp";
    else
        execvp(argv[4], argv + 4);
    fprintf(stderr, "%s: %s\n", failed, strerror(errno));
    return 127;
}
