"""The system calls that a check watches, by their numbers on x86-64."""

from enum import IntEnum


class Call(IntEnum):
    """A system call's number."""

    WRITE = 1
    OPEN = 2
    MMAP = 9
    MUNMAP = 11
    BRK = 12
    IOCTL = 16
    PWRITE = 18
    WRITEV = 20
    MREMAP = 25
    MSYNC = 26
    MADVISE = 28
    SHMAT = 30
    SENDFILE = 40
    SENDTO = 44
    SENDMSG = 46
    SETSOCKOPT = 54
    CLONE = 56
    EXECVE = 59
    EXIT = 60
    SHMDT = 67
    MSGSND = 69
    TRUNCATE = 76
    FTRUNCATE = 77
    RENAME = 82
    MKDIR = 83
    CREAT = 85
    LINK = 86
    SYMLINK = 88
    PTRACE = 101
    INIT_MODULE = 175
    SETXATTR = 188
    LSETXATTR = 189
    FSETXATTR = 190
    IO_SUBMIT = 209
    MQ_TIMEDSEND = 242
    ADD_KEY = 248
    REQUEST_KEY = 249
    KEYCTL = 250
    OPENAT = 257
    MKDIRAT = 258
    RENAMEAT = 264
    LINKAT = 265
    SYMLINKAT = 266
    SPLICE = 275
    TEE = 276
    VMSPLICE = 278
    FALLOCATE = 285
    PWRITEV = 296
    SENDMMSG = 307
    PROCESS_VM_WRITEV = 311
    RENAMEAT2 = 316
    SECCOMP = 317
    BPF = 321
    EXECVEAT = 322
    COPY_FILE_RANGE = 326
    PWRITEV2 = 328
    IO_URING_SETUP = 425
    IO_URING_ENTER = 426
    FSCONFIG = 431
    CLONE3 = 435
    OPENAT2 = 437
    PROCESS_MADVISE = 440
    SETXATTRAT = 463


def as_int(argument: int) -> int:
    """Return an argument that C declares as `int`, whose upper half may hold anything."""
    return (argument + 2**31) % 2**32 - 2**31
