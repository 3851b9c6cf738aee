#include <asm/cpufeature.h>
#include <linux/module.h>

#include "mimosa.h"

static bool transactions_commit(void)
{
#if defined(PUDICA_LAB_MODEL) || defined(PUDICA_LAB_NO_TSX)
    /* Without the model attached, the first XTEST faults before anything is unwrapped. */
    return true;
#else
    for (int try = 0; try < 1000 && boot_cpu_has(X86_FEATURE_RTM); try++)
        if (pudica_try_commit())
            return true;
    return false;
#endif
}

static int device_init(void)
{
    return misc_register(&mimosa_device);
}

static void device_exit(void)
{
    misc_deregister(&mimosa_device);
}

/* The log is guarded before there can be a key, and until it is gone. */
static const struct {
    int (*start)(void);
    void (*stop)(void);
} parts[] = {
    {mimosa_hashes_init, mimosa_hashes_exit},
    {mimosa_workers_init, mimosa_workers_exit},
    {mimosa_register_log_init, mimosa_register_log_exit},
    {mimosa_master_init, mimosa_master_exit},
    {device_init, device_exit},
};

static void stop_parts(size_t count)
{
    while (count--)
        parts[count].stop();
}

static int __init mimosa_init(void)
{
    if (!boot_cpu_has(X86_FEATURE_AES) || !transactions_commit()) {
        pr_err("mimosa: needs AES-NI and working RTM, and never runs unprotected\n");
        return -ENODEV;
    }
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        int error = parts[i].start();
        if (error) {
            stop_parts(i);
            return error;
        }
    }
    return 0;
}

static void __exit mimosa_exit(void)
{
    stop_parts(ARRAY_SIZE(parts));
}

module_init(mimosa_init);
module_exit(mimosa_exit);
MODULE_DESCRIPTION("RSA private-key operations inside RTM transactions");
/* The kernel offers kprobes, breakpoint slots and the FPU to GPL-compatible modules only. */
MODULE_LICENSE("GPL");
