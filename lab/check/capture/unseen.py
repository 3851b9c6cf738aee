"""The calls whose data the lab cannot follow. Each that a program makes becomes a gap."""

from pudica.lab.check.capture.calls import Call
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.ptrace import SystemCall
from pudica.targets.tracing.supervisor import CallFilter

CLONE_UNTRACED, NEW_LISTENER = 0x800000, 8
_KEYRINGS, _IO_URING = "what it put in the kernel's keyrings", "what it wrote through io_uring"
_UNTRACED = "a child that it started with CLONE_UNTRACED"
_REASONS: dict[int, str] = {
    Call.IO_URING_SETUP: _IO_URING,
    Call.IO_URING_ENTER: _IO_URING,
    Call.IO_SUBMIT: "what it wrote through AIO (io_submit)",
    Call.ADD_KEY: _KEYRINGS,
    Call.REQUEST_KEY: _KEYRINGS,
    Call.KEYCTL: _KEYRINGS,
    Call.BPF: "what it handed to the kernel by bpf",
    Call.INIT_MODULE: "what it handed to the kernel by init_module",
    Call.FSCONFIG: "what it handed to the kernel by fsconfig",
    Call.SETXATTRAT: "what it wrote by setxattrat",
    Call.PTRACE: "what it wrote to another process by ptrace",
    Call.PROCESS_MADVISE: "memory that it gave back by process_madvise",
    Call.SECCOMP: "the calls that its own seccomp listener answers",
    Call.CLONE: _UNTRACED,
    Call.CLONE3: _UNTRACED,
}
_CONDITIONS: dict[int, tuple[int, int]] = {
    Call.SECCOMP: (1, NEW_LISTENER),
    Call.CLONE: (0, CLONE_UNTRACED),
    Call.PTRACE: (0, 0xFFFFFFFF),  # all but PTRACE_TRACEME
}
UNSEEN_CALLS = tuple(CallFilter(call, *_CONDITIONS.get(call, ())) for call in _REASONS)


def unseen_by(tid: int, call: SystemCall) -> str | None:
    """Return what the call hides from the lab, if anything."""
    if call.number == Call.CLONE3:
        with ProcessMemory(tid) as memory:
            if not memory.read_word(call.arguments[0]) & CLONE_UNTRACED:
                return None
    return _REASONS.get(call.number)
