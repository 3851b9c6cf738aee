/* For the lab's guest only: write "warn" or "oops" to /sys/module/provoke/parameters/fault. */
#include <linux/module.h>

static int provoke(const char *what, const struct kernel_param *unused)
{
    static int *volatile nowhere;
    if (sysfs_streq(what, "oops"))
        *nowhere = 1;
    WARN_ON(sysfs_streq(what, "warn"));
    return 0;
}

static const struct kernel_param_ops operations = {.set = provoke};
module_param_cb(fault, &operations, NULL, 0200);
MODULE_DESCRIPTION("Makes the kernel print its registers");
MODULE_LICENSE("GPL");
