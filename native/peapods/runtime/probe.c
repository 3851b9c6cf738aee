#include "probe.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static uint32_t no_waiters;

bool probe_equals(uintptr_t address, uint32_t value)
{
    /* Compares, and then wakes and moves no thread. */
    return syscall(SYS_futex, address, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &no_waiters, value) == 0;
}

void probe_read(uintptr_t address)
{
    /* With a value that data hardly ever has, the answer is the same for all data. */
    probe_equals(address & -sizeof(uint32_t), 0x9e3779b9);
}

void probe_write(uintptr_t address)
{
    /* Should the word be a futex with this odd value, a waiter wakes early, as waiters may. */
    uint32_t or_zero = FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0x9e3);
    syscall(SYS_futex, &no_waiters, FUTEX_WAKE_OP_PRIVATE, 0, 0L, address & -sizeof(uint32_t),
            or_zero);
}

uintptr_t probe_load(uintptr_t address)
{
    uintptr_t word = 0;
    struct iovec to = {&word, sizeof word}, from = {(void *)address, sizeof word};
    process_vm_readv(getpid(), &to, 1, &from, 1, 0);
    uintptr_t loaded = word;
    *(volatile uintptr_t *)&word = 0;
    return loaded;
}
