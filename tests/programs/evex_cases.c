/* Runs the cases of support/evex_cases.py on the CPU: reads them, and writes what each leaves. */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

enum { CODE = 0x10000000, SAVED = CODE + 4096, DATA = CODE + 0x8000, DATA_SIZE = 8192, SLOT = 64 };

#define EACH_REGISTER ".irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n"

static sigjmp_buf after_fault;
static uint8_t registers[16 * 64], signal_stack[1 << 16];

static void on_fault(int number)
{
    siglongjmp(after_fault, number);
}

static void *map(uintptr_t address, size_t size, int rights)
{
    return mmap((void *)address, size, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

/* After a fault, `registers` is as it was. */
static int faults(const void *code)
{
    if (sigsetjmp(after_fault, 1))
        return 1;
    __asm__ volatile(EACH_REGISTER "vmovdqu64 64 * (\\n - 16)(%0), %%zmm\\n\n.endr\n"
                                   "call *%1\n" EACH_REGISTER
                                   "vmovdqu64 %%zmm\\n, 64 * (\\n - 16)(%0)\n.endr"
                     :
                     : "r"(registers), "r"(code)
                     : "memory");
    return 0;
}

int main(void)
{
    void *code = map(CODE, 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    void *data = map(DATA, DATA_SIZE, PROT_READ | PROT_WRITE);
    map(SAVED, 4096, PROT_READ | PROT_WRITE);
    /* A case may have its address in RSP. */
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    const struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_ONSTACK};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGBUS, &action, NULL);

    if (!fread(data, DATA_SIZE, 1, stdin))
        return 2;
    while (fread(code, SLOT, 1, stdin) && fread(registers, sizeof registers, 1, stdin)) {
        putchar(faults(code));
        fwrite(registers, sizeof registers, 1, stdout);
    }
    fwrite(data, DATA_SIZE, 1, stdout);
    return 0;
}
