/* What the parts of the kernel module share. */
#ifndef MIMOSA_H
#define MIMOSA_H

#include <linux/miscdevice.h>

#include "../requests/requests.h"

/* One caller's request. It may move between CPUs from one transaction to the next. */
struct pudica_worker {
    struct pudica_job job;
    struct pudica_statistics statistics;
    struct pudica_request request;
    struct pudica_reply reply;
};

extern struct miscdevice mimosa_device;

int mimosa_workers_init(void);
void mimosa_workers_exit(void);

/* Once the master key is set and `key` is checked, while no other request runs. */
void mimosa_choose_back_end(struct pudica_worker *worker, const struct pudica_key *key);

int mimosa_hashes_init(void);
void mimosa_hashes_exit(void);

int mimosa_register_log_init(void);
void mimosa_register_log_exit(void);

int mimosa_master_init(void);
void mimosa_master_exit(void);

/* Callers of these two exclude each other. `master` is a user-space address. */
int mimosa_master_set(const uint8_t __user *master);
void mimosa_master_release(void);

/* On this CPU, with interrupts off. */
bool mimosa_master_present(void);

/* debug_registers.S: DR0 and DR1 take the 16 bytes of the key, and DR2 the 8 that follow. */
void mimosa_write_debug_registers(const void *values);

#endif
