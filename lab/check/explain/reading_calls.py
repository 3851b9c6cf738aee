"""The system calls that put data into a process's memory. No watchpoint sees the kernel write."""

import struct

from pudica.lab.check.capture.calls import Call
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.ptrace import SystemCall
from pudica.targets.tracing.supervisor import CallFilter

READ, PREAD, READV, RECVFROM, RECVMSG, MSGRCV, GETXATTR = 0, 17, 19, 45, 47, 70, 191
MQ_TIMEDRECEIVE, PREADV, PROCESS_VM_READV, GETRANDOM, PREADV2 = 243, 295, 310, 318, 327
MAX_PIECES = 1024

# Which argument points to the buffer, and where in that the data begins.
_BUFFER = {
    **dict.fromkeys((READ, PREAD, RECVFROM, MQ_TIMEDRECEIVE), (1, 0)),
    GETRANDOM: (0, 0),
    GETXATTR: (2, 0),
    MSGRCV: (1, 8),
}
_VECTOR = (READV, PREADV, PREADV2, PROCESS_VM_READV)
MAPPING = (Call.MMAP, Call.MREMAP)
READING = frozenset((*_BUFFER, *_VECTOR, RECVMSG, *MAPPING))
READING_CALLS = tuple(map(CallFilter, sorted(READING)))


def filled_by(memory: ProcessMemory, call: SystemCall, result: int) -> list[range]:
    """Return the addresses that one of `READING` has filled, given a result that is no error."""
    first, second, third, *_ = call.arguments
    if call.number in _BUFFER:
        argument, offset = _BUFFER[call.number]
        return [range(start := call.arguments[argument] + offset, start + result)]
    if call.number == Call.MMAP:
        return [range(result, result + second)]
    if call.number == Call.MREMAP:
        return [range(result + (second if result == first else 0), result + third)]
    if call.number == RECVMSG:
        second, third = memory.read_word(second + 16), memory.read_word(second + 24)
    table, filled = memory.read(second, 16 * min(third & 0xFFFFFFFF, MAX_PIECES)), []
    for start, size in struct.iter_unpack("<QQ", table[: len(table) // 16 * 16]):
        filled.append(range(start, start + min(size, result)))
        result -= min(size, result)
    return filled
