#include "sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gate.h"
#include "results.h"
#include "system.h"

#define NAMESPACES                                                                                 \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID |  \
     CLONE_NEWNET)
#define MAX_INSTRUCTIONS 1024

/* Only the filter gives this call this error, which shows that the filter is in force. */
#define PROBE_CALL SYS_tuxcall
#define PROBE_ERROR ENOTRECOVERABLE

static const struct permit {
    uint32_t number, class, argument, mask, value;
} permits[] = {
#define CALL(name, class, result, errors) {SYS_##name, class, 0, 0, 0},
#define SOME(name, class, result, errors)
#define WHEN(name, class, argument, mask, value) {SYS_##name, class, argument, mask, value},
#include "system_calls.def"
};

bool sandbox_allows(uint32_t classes, long number, const long arguments[6])
{
    for (const struct permit *permit = permits; permit < permits + LENGTH(permits); permit++)
        if (permit->number == number && permit->class & classes &&
            (arguments[permit->argument] & permit->mask) == permit->value)
            return true;
    return false;
}

static void add(struct sock_fprog *program, struct sock_filter instruction)
{
    if (program->len == MAX_INSTRUCTIONS)
        stop("the seccomp filter is too long");
    program->filter[program->len++] = instruction;
}

#define ADD(...) add(program, (struct sock_filter)__VA_ARGS__)
#define OFFSET(field) (uint32_t)offsetof(struct seccomp_data, field)
#define LOAD(offset) ADD(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset))
#define RETURN(action) ADD(BPF_STMT(BPF_RET | BPF_K, action))
#define SKIP_IF(value, count) ADD(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, count, 0))
#define SKIP_UNLESS(value, count) ADD(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count))

/* Before and after, the accumulator has the call's number. */
static void allow(struct sock_fprog *program, struct permit permit)
{
    SKIP_UNLESS(permit.number, permit.mask ? 5 : 1);
    if (permit.mask) {
        LOAD(OFFSET(args) + 8 * permit.argument);
        ADD(BPF_STMT(BPF_ALU | BPF_AND | BPF_K, permit.mask));
        SKIP_UNLESS(permit.value, 1);
    }
    RETURN(SECCOMP_RET_ALLOW);
    if (permit.mask)
        LOAD(OFFSET(nr));
}

static void trap_outside_the_gate(struct sock_fprog *program)
{
    allow(program, (struct permit){.number = SYS_rt_sigreturn}); /* it ends the handler */
    for (unsigned half = 0; half < 2; half++) {
        LOAD(OFFSET(instruction_pointer) + 4 * half);
        SKIP_IF((uint32_t)((uintptr_t)gate_return >> 32 * half), 1);
        RETURN(SECCOMP_RET_TRAP);
    }
    LOAD(OFFSET(nr));
}

static void write_filter(struct sock_fprog *program, const struct sandbox *sandbox)
{
    LOAD(OFFSET(arch));
    SKIP_IF(AUDIT_ARCH_X86_64, 1);
    RETURN(SECCOMP_RET_KILL_PROCESS);
    LOAD(OFFSET(nr));
    if (sandbox->traps)
        trap_outside_the_gate(program);
    for (size_t i = 0; i < LENGTH(permits); i++)
        if (permits[i].class & sandbox->classes)
            allow(program, permits[i]);
    for (size_t i = 0; i < 2 * sandbox->lane_count; i++)
        allow(program, (struct permit){i % 2 ? SYS_sendto : SYS_recvfrom, .mask = UINT32_MAX,
                                       .value = (uint32_t)sandbox->lanes[i / 2]});
    SKIP_UNLESS(PROBE_CALL, 1);
    RETURN(SECCOMP_RET_ERRNO | PROBE_ERROR);
    RETURN(SECCOMP_RET_KILL_PROCESS);
}

void sandbox_refuse_dumps(void)
{
    expect(!SYSTEM(prctl, PR_SET_DUMPABLE, 0) && SYSTEM(prctl, PR_GET_DUMPABLE) == 0,
           "the process is still dumpable");
}

void sandbox_enter(const struct sandbox *sandbox)
{
    struct sock_filter code[MAX_INSTRUCTIONS];
    struct sock_fprog program = {0, code};
    write_filter(&program, sandbox);
    long filter[6] = {SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, (long)&program};
    expect(!SYSTEM(prctl, PR_SET_NO_NEW_PRIVS, 1) && !gate(SYS_seccomp, filter) &&
               gate(PROBE_CALL, (long[6]){0}) == -PROBE_ERROR,
           "the seccomp filter is not in force");
}
