"""What the modelled processor, its operating system and its programs agree on.

native/enclave/abi.h has the same numbers.
"""

from enum import IntEnum

from pudica.targets.model.cpu import GENERAL, VECTOR

LINE, PAGE, BLOCK = 128, 4096, 16
LINES = range(0, PAGE, LINE)  # the offsets of a page's lines
NULL = 0  # the tag of the null compartment, to which all unprotected code and data belong
SAVED = (*GENERAL, *VECTOR, "rip", "eflags", "mxcsr")  # the registers, as a trap saves them
BY_NUMBER = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *GENERAL[8:])


class Operation(IntEnum):
    """The instructions that the processor adds for programs."""

    XENTR = 1
    LANDING = 2
    XEXIT = 3
    XMVTN = 4
    XMVFN = 5
    XRANDOM = 6


class KernelCall(IntEnum):
    """The system calls."""

    ALLOCATE = 1
    RECEIVE = 2
    SEND = 3
    FORK = 4
    NOTHING = 5
    SIGNAL_RETURN = 6


class EnclaveTask(IntEnum):
    """What the program is started to do."""

    FINE = 0
    COARSE = 1
    FORK = 2
    CALLS = 3
    FAULTS = 4
    OPEN_CALLS = 5


class ViolationError(Exception):
    """The processor has stopped a program, or refused the system, as a protection was broken."""


class CrashError(Exception):
    """The program has run into something that any processor would end it for."""
