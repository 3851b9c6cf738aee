/* Outcomes of a request. The numbers are part of the socket protocol. */
#ifndef PUDICA_STATUS_H
#define PUDICA_STATUS_H

enum pudica_status {
    PUDICA_OK = 0,
    PUDICA_BAD_REQUEST = 1,
    PUDICA_UNKNOWN_KEY = 2,
    PUDICA_BAD_INPUT = 3,      /* wrong length, or not below the modulus */
    PUDICA_DECRYPT_FAILED = 4, /* every OAEP failure, alike */
    PUDICA_TAMPERED = 5,       /* a wrapped key or split state failed authentication */
    PUDICA_FAULT = 6,          /* the result failed its check and was withheld */
    PUDICA_ABORTED = 7,        /* transactions kept aborting */
    PUDICA_INTERNAL = 8,
    PUDICA_KEY_LOST = 9, /* the kernel module has no master key: unlock it */
};

#endif
