/*
 * On SysRq-l, a WARN, an oops or a lockup, __show_regs prints the debug registers into the log, and
 * so the master key into RAM. A kprobe turns each full print into the shorter one for user mode,
 * which stops before the control and debug registers.
 */
#include <asm/kdebug.h>
#include <linux/kprobes.h>

#include "mimosa.h"

static int shorten(struct kprobe *self, struct pt_regs *call)
{
#ifndef PUDICA_LAB_NO_GUARD
    if ((enum show_regs_mode)call->si == SHOW_REGS_ALL)
        call->si = SHOW_REGS_USER;
#endif
    return 0;
}
NOKPROBE_SYMBOL(shorten);

static struct kprobe probe = {.symbol_name = "__show_regs", .pre_handler = shorten};

int mimosa_register_log_init(void)
{
    int error = register_kprobe(&probe);
    if (error)
        pr_err("mimosa: without a kprobe on __show_regs, the log would get the master key\n");
    return error;
}

void mimosa_register_log_exit(void)
{
    unregister_kprobe(&probe);
}
