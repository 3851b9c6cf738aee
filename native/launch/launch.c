/*
 * pudica-launch GATE_FD FOLDER WATCH PROGRAM ARG...
 *
 * Waits until the supervisor has attached, arranges for it to see the system calls that it cares
 * about, and becomes PROGRAM. WATCH is one of:
 *
 *   nothing                    only the calls that ask for or set the dumpable flag, as always
 *   output                     all but a few calls, which carry no data out
 *   NUMBER:ARGUMENT:MASK,...   these, and all 32-bit calls. With a MASK other than 0, a call is
 *                              seen only if that argument has one of its bits.
 */
#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define X32_BIT 0x40000000
#define TRACE SECCOMP_RET_TRACE
#define ALLOW SECCOMP_RET_ALLOW
#define FIELD(name) offsetof(struct seccomp_data, name)

static struct sock_filter code[BPF_MAXINSNS];
static unsigned short length;

/* Past the end it writes nothing, and the kernel then refuses the length. */
static void emit(unsigned short operation, unsigned value, int skip_if_true, int skip_if_false)
{
    if (length < BPF_MAXINSNS)
        code[length] = (struct sock_filter)BPF_JUMP(operation, value, skip_if_true, skip_if_false);
    length += length <= BPF_MAXINSNS;
}

static void load(unsigned offset)
{
    emit(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
}

static void answer(unsigned action)
{
    emit(BPF_RET | BPF_K, action, 0, 0);
}

static void answer_if(unsigned short test, unsigned value, unsigned action)
{
    emit(BPF_JMP | test | BPF_K, value, 0, 1);
    answer(action);
}

static void answer_unless_equal(unsigned value, unsigned action)
{
    emit(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0);
    answer(action);
}

static void trace_listed(const char *list)
{
    unsigned number, argument, mask;
    answer_if(BPF_JSET, X32_BIT, TRACE);
    for (int size; sscanf(list, "%u:%u:%u,%n", &number, &argument, &mask, &size) == 3;
         list += size) {
        if (!mask) {
            answer_if(BPF_JEQ, number, TRACE);
            continue;
        }
        emit(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4);
        load(FIELD(args) + 8 * argument);
        answer_if(BPF_JSET, mask, TRACE);
        answer(ALLOW);
    }
}

static void allow_quiet_calls(void)
{
    static const unsigned frequent[] = {SYS_read,      SYS_recvfrom,       SYS_epoll_wait,
                                        SYS_epoll_ctl, SYS_poll,           SYS_futex,
                                        SYS_getrandom, SYS_clock_nanosleep};
    for (size_t i = 0; i < sizeof frequent / sizeof frequent[0]; i++)
        answer_if(BPF_JEQ, frequent[i], ALLOW);
}

static int install_filter(const char *watch)
{
    bool is_list = strchr(watch, ':'), is_output = !strcmp(watch, "output");
    unsigned others = is_output ? TRACE : ALLOW;
    load(FIELD(arch));
    answer_unless_equal(AUDIT_ARCH_X86_64, is_list ? TRACE : ALLOW);
    load(FIELD(nr));
    if (is_list)
        trace_listed(watch);
    if (is_output)
        allow_quiet_calls();
    answer_unless_equal(SYS_prctl, others);
    load(FIELD(args[0]));
    answer_if(BPF_JEQ, PR_SET_DUMPABLE, TRACE);
    answer_if(BPF_JEQ, PR_GET_DUMPABLE, TRACE);
    answer(others);
    struct sock_fprog program = {length, code};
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
    else if (install_filter(argv[3]))
        failed = "seccomp";
    else
        execvp(argv[4], argv + 4);
    fprintf(stderr, "%s: %s\n", failed, strerror(errno));
    return 127;
}
