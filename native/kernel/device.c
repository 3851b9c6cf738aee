/* /dev/mimosa. Whoever may write to it may use the keys; changing them takes CAP_SYS_ADMIN. */
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/rwsem.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "ioctl.h"
#include "mimosa.h"

static struct pudica_keyring keyring;
static DECLARE_RWSEM(keyring_lock);

static long exchange(struct pudica_worker *worker, const void __user *argument)
{
    struct mimosa_exchange call;
    if (copy_from_user(&call, argument, sizeof call))
        return -EFAULT;
    if (call.version != MIMOSA_VERSION)
        return -EPROTO;
    if (call.reserved || call.request_size < sizeof worker->request.header ||
        call.request_size > sizeof worker->request)
        return -EINVAL;
    if (copy_from_user(&worker->request, u64_to_user_ptr(call.request), call.request_size))
        return -EFAULT;
    if (worker->request.header.size != call.request_size - sizeof worker->request.header)
        return -EINVAL;

    if (down_read_killable(&keyring_lock))
        return -EINTR;
    pudica_answer(worker, &worker->job, &keyring, &worker->request, &worker->reply);
    if (keyring.count == 0 && worker->reply.header.status == PUDICA_UNKNOWN_KEY)
        worker->reply.header.status = PUDICA_KEY_LOST;
    up_read(&keyring_lock);

    size_t size = sizeof worker->reply.header + worker->reply.header.size;
    if (size > call.reply_capacity)
        return -EMSGSIZE;
    return copy_to_user(u64_to_user_ptr(call.reply), &worker->reply, size) ? -EFAULT : size;
}

static void forget_keys(void)
{
    mimosa_master_release();
    keyring.count = 0;
}

static int check_keys(struct pudica_worker *worker, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        worker->job.key = &keyring.keys[i].key;
        worker->job.order.mode = PUDICA_MODE_CHECK_KEY;
        enum pudica_status status = pudica_host_private(worker, &worker->job);
        if (status != PUDICA_OK)
            return status == PUDICA_TAMPERED ? -EKEYREJECTED : -EAGAIN;
    }
    return 0;
}

/* If it fails past the checks of its arguments, the module is left locked. */
static long unlock(struct pudica_worker *worker, const void __user *argument)
{
    struct mimosa_unlock call;
    if (copy_from_user(&call, argument, sizeof call))
        return -EFAULT;
    if (call.version != MIMOSA_VERSION)
        return -EPROTO;
    size_t count = call.keys_size / sizeof keyring.keys[0];
    if (count < 1 || count > PUDICA_MAX_KEYS || call.keys_size % sizeof keyring.keys[0])
        return -EINVAL;

    if (down_write_killable(&keyring_lock))
        return -EINTR;
    int error =
        copy_from_user(keyring.keys, u64_to_user_ptr(call.keys), call.keys_size) ? -EFAULT : 0;
    if (!error)
        error = mimosa_master_set(u64_to_user_ptr(call.master));
    if (!error)
        error = check_keys(worker, count);
    if (!error)
        mimosa_choose_back_end(worker, &keyring.keys[0].key);
    keyring.count = count;
    if (error)
        forget_keys();
    up_write(&keyring_lock);
    return error;
}

static long lock(void)
{
    if (down_write_killable(&keyring_lock))
        return -EINTR;
    forget_keys();
    up_write(&keyring_lock);
    return 0;
}

static long mimosa_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
    if (command != MIMOSA_EXCHANGE && command != MIMOSA_UNLOCK && command != MIMOSA_LOCK)
        return -ENOTTY;
    if (!(file->f_mode & FMODE_WRITE) || (command != MIMOSA_EXCHANGE && !capable(CAP_SYS_ADMIN)))
        return -EPERM;
    if (command == MIMOSA_LOCK)
        return lock();

    struct pudica_worker *worker = kzalloc(sizeof *worker, GFP_KERNEL_ACCOUNT);
    if (!worker)
        return -ENOMEM;
    const void __user *pointer = (const void __user *)argument;
    long result = command == MIMOSA_EXCHANGE ? exchange(worker, pointer) : unlock(worker, pointer);
    kfree_sensitive(worker);
    return result;
}

static const struct file_operations operations = {
    .owner = THIS_MODULE,
    .unlocked_ioctl = mimosa_ioctl,
    .compat_ioctl = compat_ptr_ioctl,
};

struct miscdevice mimosa_device = {
    .minor = MISC_DYNAMIC_MINOR,
    .name = "mimosa",
    .fops = &operations,
    .mode = 0600,
};
