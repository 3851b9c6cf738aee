/* Runs transactions in the workspace of whichever CPU the caller is on. */
#include <asm/fpu/api.h>
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/string.h>
#include <linux/version.h>
#include <linux/vmalloc.h>

#include "../core/probe.h"
#include "mimosa.h"

#define SIGNATURE 0x212161736f6d696dULL /* "mimosa!!" */

/* From vmalloc, which leaves an unmapped page below it, where the stack would overflow. */
struct cpu_space {
    struct pudica_workspace workspace;
    /* The lab reads these to know that it is aimed right, and that it hit a transaction. */
    uint64_t signature, busy;
};

struct cpu_space **mimosa_spaces;

static struct pudica_statistics totals;
static DEFINE_SPINLOCK(totals_lock);

static unsigned splits = 1;
module_param(splits, uint, 0444);
MODULE_PARM_DESC(splits, "Transactions for each operation, 1 to 1024");

static const char *const back_end_names[] = {PUDICA_BACK_END_NAMES};
static enum pudica_back_end back_end = PUDICA_BACK_ENDS;
static bool back_end_given;

static int back_end_set(const char *name, const struct kernel_param *unused)
{
    int found = sysfs_match_string(back_end_names, name);
    if (found < 0)
        return found;
    back_end = found;
    back_end_given = true;
    return 0;
}

static int back_end_get(char *text, const struct kernel_param *unused)
{
    return sysfs_emit(text, "%s\n", back_end < PUDICA_BACK_ENDS ? back_end_names[back_end] : "");
}

module_param_call(back_end, back_end_set, back_end_get, NULL, 0444);
MODULE_PARM_DESC(back_end, "portable, adx or ifma; by default the fastest that works");

static enum pudica_back_end back_end_listed(void)
{
    if (!boot_cpu_has(X86_FEATURE_ADX) || !boot_cpu_has(X86_FEATURE_BMI2))
        return PUDICA_PORTABLE;
    /* The kernel clears these if it does not save the registers. */
    bool ifma = boot_cpu_has(X86_FEATURE_AVX512F) && boot_cpu_has(X86_FEATURE_AVX512IFMA);
    return ifma ? PUDICA_IFMA : PUDICA_ADX;
}

uint64_t pudica_host_transact(struct pudica_worker *worker, struct pudica_job *job)
{
    uint64_t outcome = PUDICA_KEY_LOST;
    unsigned long flags;

    kernel_fpu_begin();
    local_irq_save(flags);
    if (mimosa_master_present()) {
        struct cpu_space *space = mimosa_spaces[smp_processor_id()];
        WRITE_ONCE(space->busy, 1);
        outcome = pudica_transact(&space->workspace, job);
        WRITE_ONCE(space->busy, 0);
    }
    local_irq_restore(flags);
    kernel_fpu_end();
    cond_resched();
    return outcome;
}

/* Its code, its constants and its data, which include the wrapped keys. */
static void touch_module(void)
{
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 4, 0)
    for_class_mod_mem_type(type, core)
    {
        const struct module_memory *part = &THIS_MODULE->mem[type];
        touch_to_read(part->base, part->base + part->size);
    }
#else
    const struct module_layout *whole = &THIS_MODULE->core_layout;
    touch_to_read(whole->base, whole->base + whole->size);
#endif
}

/* A hypervisor may have taken any page away, and a transaction cannot fault it back in. */
static void touch_pages(struct pudica_worker *worker)
{
    touch_module();
    touch_to_write(&worker->job, &worker->job + 1);
    struct pudica_workspace *workspace = &mimosa_spaces[get_cpu()]->workspace;
    touch_to_write(workspace, workspace + 1);
    put_cpu();
}

bool pudica_host_pause(struct pudica_worker *worker, unsigned microseconds)
{
    usleep_range_state(microseconds, 2 * microseconds, TASK_KILLABLE);
    touch_pages(worker);
    return !fatal_signal_pending(current);
}

static enum pudica_status operate(struct pudica_worker *worker, struct pudica_job *job)
{
    job->back_end = back_end;
    job->order.splits = splits;
    worker->statistics = (struct pudica_statistics){0};
    if (!pudica_host_random(job->order.seed, sizeof job->order.seed))
        return PUDICA_ABORTED;
    return pudica_operate(worker, job, &worker->statistics);
}

void mimosa_choose_back_end(struct pudica_worker *worker, const struct pudica_key *key)
{
    if (back_end_given || (back_end = back_end_listed()) != PUDICA_IFMA)
        return;
    pudica_probe_order(&worker->job, key);
    if (!pudica_probe_passed(&worker->job, operate(worker, &worker->job))) {
        back_end = PUDICA_ADX;
        pr_notice("mimosa: a trial operation on AVX-512 failed, so the slower ADX is used\n");
    }
}

enum pudica_status pudica_host_private(struct pudica_worker *worker, struct pudica_job *job)
{
    enum pudica_status status = operate(worker, job);
    /* The look that found the key missing was no transaction. */
    worker->statistics.commits -= status == PUDICA_KEY_LOST;
    spin_lock(&totals_lock);
    pudica_statistics_add(&totals, &worker->statistics);
    spin_unlock(&totals_lock);
    return status;
}

void pudica_host_statistics(struct pudica_statistics *total)
{
    spin_lock(&totals_lock);
    *total = totals;
    spin_unlock(&totals_lock);
}

bool pudica_host_random(uint8_t *out, size_t size)
{
    return get_random_bytes_wait(out, size) == 0;
}

int mimosa_workers_init(void)
{
    unsigned cpu;
    if (splits < 1 || splits > PUDICA_MAX_SPLITS)
        return -EINVAL;
    if (!back_end_given)
        back_end = back_end_listed();
#ifndef PUDICA_LAB_MODEL /* the model runs them all */
    if (back_end > back_end_listed()) {
        pr_err("mimosa: this CPU cannot run the back end %s\n", back_end_names[back_end]);
        return -ENODEV;
    }
#endif
    mimosa_spaces = kcalloc(nr_cpu_ids, sizeof *mimosa_spaces, GFP_KERNEL);
    if (!mimosa_spaces)
        return -ENOMEM;
    for_each_possible_cpu(cpu)
    {
        mimosa_spaces[cpu] = vzalloc_node(sizeof(struct cpu_space), cpu_to_node(cpu));
        if (!mimosa_spaces[cpu]) {
            mimosa_workers_exit();
            return -ENOMEM;
        }
        mimosa_spaces[cpu]->signature = SIGNATURE;
    }
    return 0;
}

void mimosa_workers_exit(void)
{
    unsigned cpu;
    for_each_possible_cpu(cpu) vfree(mimosa_spaces[cpu]);
    kfree(mimosa_spaces);
}
