"""How to fix each kind of finding."""

import re
from dataclasses import dataclass

from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Region, Usage


@dataclass(frozen=True)
class Advice:
    """One kind of finding, and how to fix it."""

    name: str  # SARIF's rule; it stays as it is
    title: str
    fix: str
    severity: float = 7.5  # as CVSS has it


LOG = Advice(
    "key-in-log",
    "Keep the key out of the kernel's log",
    "Linux prints registers, debug registers included, on an oops, a WARN and SysRq-l. Stop those "
    "paths from seeing the key, and treat any key that was logged as lost.",
)
REGISTER = Advice(
    "key-in-register",
    "Clear the registers",
    "Registers go into every core file, and onto the stack at a signal or a lazily bound call. "
    "Clear those that held the key before returning, and keep no long-lived key in one.",
)
WORKSPACE = Advice(
    "key-in-workspace",
    "Use the key only inside a transaction",
    "Unwrap, use and wipe the key within one transaction, so that no reader sees the plaintext. "
    "Wipe the whole workspace before the commit, temporaries included.",
)
STACK = Advice(
    "key-on-stack",
    "Wipe the stack",
    "Wipe local buffers with explicit_bzero, as the compiler drops a plain memset, and wipe as "
    "deep as the callees went. Link with -z now: lazy binding spills registers to the stack.",
)
FREED = Advice(
    "key-in-freed-memory",
    "Wipe before releasing",
    "Memory that is unmapped or freed keeps its content until it is reused. Call explicit_bzero "
    "first, also on a buffer that realloc may move.",
)
FREED_BLOCK = Advice(
    "key-in-freed-block",
    "Wipe before free and realloc",
    "The block still held the key as it was freed, and stays readable until it is reused. Call "
    "explicit_bzero first. Give std::string and std::vector an allocator that wipes, and grow a "
    "buffer by allocating, copying and wiping, never by realloc.",
)
OUTPUT = Advice(
    "key-in-output",
    "Keep the key out of the output",
    "What a program prints ends up in logs, terminals and CI records, where it cannot be wiped. "
    "Print the key's name or fingerprint instead, also in errors. Replace a key that was shown.",
)
FILE = Advice(
    "key-in-file",
    "Keep the key out of files",
    "Deleting, truncating or overwriting a file does not erase its blocks or the page cache. Keep "
    "the key in memory, or encrypt it before it is written. Wipe a memfd or shared memory before "
    "it is unmapped or closed.",
)
SENT = Advice(
    "key-sent",
    "Do not send the key in the clear",
    "It passes through the kernel's buffers, which are not wiped, to whoever has the other end. "
    "Send requests to the process that holds the key, or wrap the key for its receiver. If the "
    "transfer is meant, allow it in the policy.",
)
TEXT = Advice(
    "key-as-text",
    "Wipe what the key was read through",
    "The key's file or text is still in a buffer. Read it with read(2), not stdio, into a buffer "
    "that you wipe once it is parsed. Never pass it in arguments or the environment.",
)
HEAP = Advice(
    "key-on-heap",
    "Wipe the heap, or move the key out",
    "Wipe each copy before it is freed, with explicit_bzero or OPENSSL_clear_free. A key that must "
    "stay belongs wrapped, or in another process; MADV_DONTDUMP at least keeps it out of cores.",
)
MASTER = Advice(
    "master-key",
    "Hide the master key",
    "It unwraps every other key. Keep it in memfd_secret behind a protection key, and wipe its "
    "schedule after use. Against readers of physical memory, keep it out of RAM altogether.",
    9.1,
)
MEMORY = Advice(
    "key-in-memory",
    "Find the owner, and wipe the copy",
    "Wipe each copy with explicit_bzero as soon as it has been used, and keep a long-lived key "
    "wrapped or in another process. If others could read this capture, replace the key.",
)
OTHERS = {
    Problem.DEPENDENCE: Advice(
        "depends-on-key",
        "Wipe what was computed from the key",
        "State that is visible outside the transaction changes with the key, and a single "
        "Montgomery temporary can give away a prime. Extend the wipe to this place, or seal it.",
    ),
    Problem.CIPHERTEXT: Advice(
        "weak-ciphertext",
        "Encrypt it, with a fresh nonce",
        "Declared ciphertext is none, or a nonce came twice. Seal all state that outlives "
        "a transaction, and take the nonce from something that an abort cannot roll back.",
    ),
    Problem.TIMING: Advice(
        "key-dependent-timing",
        "Make it constant-time",
        "The time depends on the key, or the blinding does not hide it. Select with masks, read "
        "every entry of a table, divide no secret, and blind each operation afresh. Check the "
        "compiled code, as optimisers bring branches back.",
        5.9,
    ),
    Problem.ABORT: Advice(
        "cannot-commit",
        "Let the transaction commit",
        "Move system calls, CPUID, PAUSE and first touches of pages out of the transaction, and "
        "split it until what it writes fits in the first-level cache.",
        5.3,
    ),
    Problem.FALLBACK: Advice(
        "unprotected-fallback",
        "Remove the fallback",
        "An attacker can force aborts, so work that is done without a transaction is always "
        "reachable. Retry a bounded number of times, and then return an error.",
    ),
    Problem.FORGERY: Advice(
        "forgery-accepted",
        "Authenticate it",
        "Tampering was accepted or went unnoticed. Cover each message with a MAC over its "
        "direction, session and sequence number, verify that before use, and stop at a failure.",
        8.1,
    ),
    Problem.ACCESS: Advice(
        "left-open",
        "Close the way in",
        "Nothing has leaked yet, but another process can reach the secrets. Close descriptors of "
        "secret memory once it is mapped, map it once and read-only, and refuse dumps.",
    ),
}
OFF_CHIP = Advice(
    "key-off-chip",
    "Keep it inside the protected processor",
    "The operating system, or a tap on the bus, gets this. Use a processor that encrypts both "
    "memory and the registers at an interrupt, and code that does not branch on the key.",
)
_OFF_CHIP = {
    Problem.CIPHERTEXT: Advice(
        "repeating-ciphertext",
        "Encrypt memory with a version",
        "A line left in the clear, or equal values gave equal ciphertexts. Use a processor that "
        "versions each write, or mask every secret that is stored with fresh random bits.",
        5.9,
    ),
    Problem.FORGERY: Advice(
        "forged-state",
        "Use a processor with integrity and freshness",
        "The program went on with memory or registers that were not its own. Its own checks catch "
        "only some of that. It takes a MAC over value, address and a version kept on the chip.",
        8.1,
    ),
}
_BY_USAGE = {
    Usage.LOG: LOG,
    Usage.WORKSPACE: WORKSPACE,
    Usage.RELEASED: FREED,
    Usage.FREED: FREED_BLOCK,
    Usage.SENT: SENT,
    Usage.RETURNED: STACK,
}
_BY_DESTINATION = {Region.OUTPUT: OUTPUT, Region.FILE: FILE}
_BY_REGION = {Region.REGISTER: REGISTER, Region.STACK: STACK, Region.ENVIRONMENT: TEXT}


def advice_for(finding: Finding) -> Advice:
    """Choose the fix: by the problem, then by the place, and last by the secret and its form."""
    if finding.usage is Usage.OFF_CHIP and finding.problem is not Problem.TIMING:
        return _OFF_CHIP.get(finding.problem, OFF_CHIP)
    if finding.problem is not Problem.COPY:
        return OTHERS[finding.problem]
    if finding.region in _BY_REGION:
        return _BY_REGION[finding.region]
    if finding.usage:
        return _BY_USAGE[finding.usage]
    if finding.secret == "master":
        return MASTER
    if finding.region in _BY_DESTINATION:
        return _BY_DESTINATION[finding.region]
    if re.search(r"\b(base64|PEM|DER|hex|decimal|text)\b", finding.encoding):
        return TEXT
    return HEAP if finding.region is Region.HEAP else MEMORY
