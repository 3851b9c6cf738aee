/*
 * The seccomp filter turns each system call into SIGSYS, whichever library makes it. The handler
 * makes the call itself, through the gate, and checks the result.
 */
#include "interception.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

#include "address_space.h"
#include "forks.h"
#include "results.h"
#include "sandbox.h"
#include "secret_memory.h"
#include "system.h"
#include "threads.h"

#define BY_SECCOMP 1 /* si_code */

static uint32_t allowed_classes;

/* Makes a call that takes a set of signals to block, less the runtime's own. */
static long without_reserved(long number, long call[6], unsigned argument)
{
    uint64_t set;
    if (call[argument]) {
        set = *(uint64_t *)call[argument] & ~RESERVED_SIGNALS;
        call[argument] = (long)&set;
    }
    return checked_call(number, call);
}

static long select_without_reserved(long call[6])
{
    uint64_t set;
    long set_and_size[2] = {(long)&set, sizeof set};
    const uint64_t *given = call[5] ? *(uint64_t **)call[5] : NULL;
    if (given) {
        set = *given & ~RESERVED_SIGNALS;
        call[5] = (long)set_and_size;
    }
    return checked_call(SYS_pselect6, call);
}

static long set_handler(long call[6])
{
    struct {
        long handler, flags, restorer;
        uint64_t mask;
    } action;
    if (call[1]) {
        if ((int)call[0] == SIGSYS || (int)call[0] == PAUSE_SIGNAL)
            return -EINVAL;
        memcpy(&action, (void *)call[1], sizeof action);
        action.mask &= ~RESERVED_SIGNALS;
        call[1] = (long)&action;
    }
    return checked_call(SYS_rt_sigaction, call);
}

/* Another thread's fork is no reason to wake up. */
static long sleep_through_pauses(long call[6])
{
    struct timespec left;
    if (!call[3])
        call[3] = (long)&left;
    thread_was_paused();
    for (;;) {
        long result = checked_call(SYS_clock_nanosleep, call);
        if (result != -EINTR || !thread_was_paused())
            return result;
        if (!(call[1] & TIMER_ABSTIME))
            call[2] = call[3];
    }
}

static long start_thread_or_child(const long call[6], const mcontext_t *caller)
{
    if (call[0] & CLONE_THREAD)
        return start_thread(call, caller);
    if (call[1])
        return -EINVAL;
    return fork_with_own_memory(is_copying() ? call[0] & ~CSIGNAL : call[0], (pid_t *)call[3]);
}

/* Careful code asks for these. The kernel cannot lock a secret page, which never leaves RAM. */
static bool is_so_already(long number, const long call[6])
{
    if (number == SYS_prctl)
        return (int)call[0] == PR_SET_DUMPABLE && (int)call[1] == 0;
    return has_secret_memory() &&
           (number == SYS_mlock || number == SYS_mlock2 || number == SYS_mlockall);
}

static _Noreturn void refuse(long number, const long call[6])
{
    if (number == SYS_execve || number == SYS_execveat || number == SYS_vfork ||
        (number == SYS_clone && call[0] & CLONE_VFORK))
        stop("another program was to be started, which a micron cannot do");
    if (call_name(number))
        stop("the system call %s was made in a way that its seccomp filter does not allow",
             call_name(number));
    stop("the system call %ld was made, which no micron may make", number);
}

static long perform(long number, long call[6], ucontext_t *context)
{
    long result;
    /* Whoever gets these answers has another way. */
    switch (number) {
    case SYS_brk: return fixed_break();
    case SYS_mremap: return -ENOMEM;
    case SYS_clone3:
    case SYS_close_range:
    case SYS_membarrier:
    case SYS_copy_file_range:
    case SYS_epoll_pwait2: return -ENOSYS;
    }
    if (is_so_already(number, call))
        return 0;
    if (!sandbox_allows(allowed_classes, number, call))
        refuse(number, call);
    switch (number) {
    case SYS_mmap: return map_memory(call);
    case SYS_munmap: return unmap_memory(call);
    /* Its caller counts on zeros, but a secret page would keep its content. */
    case SYS_madvise:
        return has_secret_memory() && (int)call[2] == MADV_DONTNEED ? -EINVAL
                                                                    : checked_call(number, call);
    case SYS_clone: return start_thread_or_child(call, &context->uc_mcontext);
    case SYS_exit: return end_thread(call);
    case SYS_futex: return use_futex(call);
    case SYS_clock_nanosleep: return sleep_through_pauses(call);
    case SYS_rt_sigaction: return set_handler(call);
    case SYS_rt_sigsuspend:
    case SYS_rt_sigtimedwait: return without_reserved(number, call, 0);
    case SYS_signalfd4: return without_reserved(number, call, 1);
    case SYS_ppoll: return without_reserved(number, call, 3);
    case SYS_epoll_pwait: return without_reserved(number, call, 4);
    case SYS_pselect6: return select_without_reserved(call);
    /* The end of this handler puts the mask and the signal stack of its context in force. */
    case SYS_rt_sigprocmask:
        result = without_reserved(number, call, 1);
        SYSTEM(rt_sigprocmask, SIG_BLOCK, NULL, &context->uc_sigmask, sizeof(uint64_t));
        return result;
    case SYS_sigaltstack:
        if (!(result = checked_call(number, call)) && call[0])
            SYSTEM(sigaltstack, NULL, &context->uc_stack);
        return result;
    case SYS_getrandom:
        if ((result = checked_call(number, call)) > 0)
            mix_cpu_randomness((void *)call[0], (size_t)result);
        return result;
    default: return checked_call(number, call);
    }
}

static void on_system_call(int signal, siginfo_t *info, void *untyped)
{
    (void)signal;
    if (info->si_code != BY_SECCOMP)
        stop("SIGSYS came from outside");
    ucontext_t *context = untyped;
    greg_t *r = context->uc_mcontext.gregs;
    long call[6] = {r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10], r[REG_R8], r[REG_R9]};
    r[REG_RAX] = perform(info->si_syscall, call, context);
}

void intercept_system_calls(uint32_t classes)
{
    /* With no signal blocked for it, a call is interrupted just as it would have been. */
    struct sigaction action = {.sa_sigaction = on_system_call, .sa_flags = SA_SIGINFO | SA_NODEFER};
    uint64_t reserved = RESERVED_SIGNALS;
    if (sigaction(SIGSYS, &action, NULL) ||
        SYSTEM(rt_sigprocmask, SIG_UNBLOCK, &reserved, NULL, sizeof reserved))
        stop("cannot handle a signal");
    allowed_classes = classes;
    follow_descriptors();
    sandbox_enter(&(struct sandbox){classes, .traps = true});
}
