/* The interface of /dev/mimosa, described in docs/kernel.md. Pointers travel as 64-bit numbers. */
#ifndef MIMOSA_IOCTL_H
#define MIMOSA_IOCTL_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define MIMOSA_VERSION 1
#define MIMOSA_MASTER_SIZE 16

/* One request and its reply, each as the socket would carry it. */
struct mimosa_exchange {
    __u32 version;
    __u32 request_size;
    __u32 reply_capacity;
    __u32 reserved; /* zero */
    __u64 request, reply;
};

struct mimosa_unlock {
    __u32 version;
    __u32 keys_size; /* in bytes, of an array of struct pudica_named_key */
    __u64 keys, master;
};

#define MIMOSA_EXCHANGE _IOW(0xB9, 1, struct mimosa_exchange) /* returns the reply's size */
#define MIMOSA_UNLOCK _IOW(0xB9, 2, struct mimosa_unlock)
#define MIMOSA_LOCK _IO(0xB9, 3)

#endif
