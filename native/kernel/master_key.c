/*
 * The master key lives in DR0 and DR1 of every CPU, and nowhere else.
 *
 * DR2 holds a random token that is also in memory. Whatever resets the debug registers (hotplug,
 * suspend, a KVM guest that uses them) resets the token too, which gives "key lost".
 */
#include <linux/cpu.h>
#include <linux/hw_breakpoint.h>
#include <linux/random.h>
#include <linux/suspend.h>
#include <linux/uaccess.h>

#include <asm/debugreg.h>

#include "ioctl.h"
#include "mimosa.h"

struct registers {
    uint8_t master[MIMOSA_MASTER_SIZE];
    uint64_t token;
};

static uint64_t token; /* zero while there is no key */
static atomic_t losses;
static bool suspending;
static DEFINE_MUTEX(setting); /* keeps an unlock from slipping past the start of a suspend */
static struct perf_event * __percpu * reserved[HBP_NUM];
static int hotplug_state;

static void write_here(void *values)
{
    mimosa_write_debug_registers(values);
}

static void clear_everywhere(void)
{
    static struct registers zeros;
    /* Without a key the registers are not reserved, and may be a debugger's. */
    if (xchg(&token, 0))
        on_each_cpu(write_here, &zeros, true);
}

static void lose_key(const char *cause)
{
    atomic_inc(&losses);
    if (READ_ONCE(token))
        pr_warn("mimosa: key lost to %s; unlock it again\n", cause);
    clear_everywhere();
}

/* Disabled breakpoints are never written to the registers, but ptrace and perf find no slot. */
static int reserve_registers(void)
{
    struct perf_event_attr attributes;
    hw_breakpoint_init(&attributes);
    attributes.bp_addr = (unsigned long)&token;
    attributes.bp_len = HW_BREAKPOINT_LEN_1;
    attributes.bp_type = HW_BREAKPOINT_W;
    attributes.disabled = 1;
    for (int i = 0; i < HBP_NUM; i++) {
        struct perf_event *__percpu *events = register_wide_hw_breakpoint(&attributes, NULL, NULL);
        if (IS_ERR((void __force *)events))
            return -EBUSY;
        reserved[i] = events;
    }
    return 0;
}

void mimosa_master_release(void)
{
    cpus_read_lock();
    clear_everywhere();
    cpus_read_unlock();
    for (int i = 0; i < HBP_NUM; i++) {
        if (reserved[i])
            unregister_wide_hw_breakpoint(reserved[i]);
        reserved[i] = NULL;
    }
}

int mimosa_master_set(const uint8_t __user *master)
{
    struct registers values = {.token = get_random_u64() | 1};
    int losses_before = atomic_read(&losses);

    /* Anew each time, since a CPU that came online meanwhile has no reservation. */
    mimosa_master_release();
    int error = reserve_registers();
    /* Byte by byte: an interrupt would save a register that held more. */
    for (int i = 0; i < MIMOSA_MASTER_SIZE && !error; i++)
        error = get_user(*(volatile uint8_t *)&values.master[i], master + i);

    mutex_lock(&setting);
    cpus_read_lock();
    if (!error && (atomic_read(&losses) != losses_before || READ_ONCE(suspending)))
        error = -EAGAIN;
    if (!error) {
        on_each_cpu(write_here, &values, true);
        WRITE_ONCE(token, values.token);
    }
    cpus_read_unlock();
    mutex_unlock(&setting);
    memzero_explicit(&values, sizeof values);
    if (error)
        mimosa_master_release();
    return error;
}

/* Under KVM this read also lifts the intercept that would abort the reads in a transaction. */
bool mimosa_master_present(void)
{
    unsigned long found, expected = READ_ONCE(token);
    get_debugreg(found, 2);
    return expected && found == expected;
}

static int on_hotplug(unsigned int cpu)
{
    lose_key("CPU hotplug");
    return 0;
}

static int on_power_event(struct notifier_block *self, unsigned long event, void *unused)
{
    bool begins = event == PM_SUSPEND_PREPARE || event == PM_HIBERNATION_PREPARE ||
                  event == PM_RESTORE_PREPARE;
    WRITE_ONCE(suspending, begins);
    if (begins) {
        mutex_lock(&setting);
        lose_key("suspend");
        mutex_unlock(&setting);
    }
    return NOTIFY_OK;
}

static struct notifier_block power_notifier = {.notifier_call = on_power_event};

int mimosa_master_init(void)
{
    hotplug_state =
        cpuhp_setup_state_nocalls(CPUHP_AP_ONLINE_DYN, "mimosa", on_hotplug, on_hotplug);
    if (hotplug_state < 0)
        return hotplug_state;
    int error = register_pm_notifier(&power_notifier);
    if (error)
        cpuhp_remove_state_nocalls(hotplug_state);
    return error;
}

void mimosa_master_exit(void)
{
    mimosa_master_release();
    unregister_pm_notifier(&power_notifier);
    cpuhp_remove_state_nocalls(hotplug_state);
}
