#include "machine.h"

#include <cpuid.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "back_ends.h"
#include "service.h"

#ifndef SYS_memfd_secret
#define SYS_memfd_secret 447
#endif

#define RTM_ALWAYS_ABORTS (1u << 11) /* CPUID.7.0 EDX */

struct leaf {
    unsigned eax, ebx, ecx, edx;
};

static struct leaf cpuid(unsigned number)
{
    struct leaf leaf = {0};
    __get_cpuid_count(number, 0, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    return leaf;
}

bool machine_has_aesni(void)
{
    return (cpuid(1).ecx & (bit_AES | bit_SSSE3)) == (bit_AES | bit_SSSE3);
}

static sigjmp_buf after_invalid_opcode;

static void on_invalid_opcode(int signal_number)
{
    siglongjmp(after_invalid_opcode, signal_number);
}

static bool commits_soon(void)
{
    for (int try = 0; try < 1000; try++)
        if (pudica_try_commit())
            return true;
    return false;
}

/* CPUID is not asked: it can list RTM that always aborts, and it knows nothing of the model. */
bool machine_commits(void)
{
    struct sigaction previous, action = {.sa_handler = on_invalid_opcode};
    volatile bool committed = false;
    sigaction(SIGILL, &action, &previous);
    if (sigsetjmp(after_invalid_opcode, 1) == 0)
        committed = commits_soon();
    sigaction(SIGILL, &previous, NULL);
    return committed;
}

bool machine_make_secret(void *page)
{
    int fd = (int)syscall(SYS_memfd_secret, O_CLOEXEC);
    if (fd < 0)
        return false;
    bool mapped = ftruncate(fd, PAGE) == 0 &&
                  mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == page;
    /* Root could borrow an open descriptor and map the page too. */
    close(fd);
    return mapped;
}

static const char *json(bool value)
{
    return value ? "true" : "false";
}

void machine_print(void)
{
    static uint8_t page[PAGE] __attribute__((aligned(PAGE)));
    printf("{\"rtm\": %s, \"rtm_listed\": %s, \"rtm_always_aborts\": %s, \"aesni\": %s, "
           "\"adx\": %s, \"ifma\": %s, \"memfd_secret\": %s, \"protection_keys\": %s}\n",
           json(machine_commits()), json(cpuid(7).ebx & bit_RTM),
           json(cpuid(7).edx & RTM_ALWAYS_ABORTS), json(machine_has_aesni()),
           json(back_end_listed() >= PUDICA_ADX), json(back_end_listed() == PUDICA_IFMA),
           json(machine_make_secret(page)), json(pkey_alloc(0, 0) > 0));
}
