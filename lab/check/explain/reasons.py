"""Why a copy has no writer: the texts of `Finding.unexplained`."""

IN_REGISTER = "it is in a register, and watchpoints see only memory"
IN_ENVIRONMENT = "the program was started with it, in its arguments or variables"
NO_ADDRESS = "it has no address to watch"
NOT_REPEATED = "no rerun had this copy in the same place"
NOT_SENT = "no rerun wrote or sent it by a system call; it may have come through a mapping"
RERUN_FAILED = "the program failed when it was run again, and had no such copy then"
NOT_WRITTEN = (
    "no instruction or read of the process wrote it: it came with the program's file, from another "
    "process, or from the kernel, which saves registers on the stack for a signal handler"
)
TOO_BUSY = "its address is written too often, or the program runs too long, to be watched"
CONTESTED = "two threads wrote its address at the same time"
SHARED = "it is in shared memory, where writes by other processes or mappings are not seen"
AMBIGUOUS = "different calls leave the same bytes in this place, and cannot be told apart"
OVER_BUDGET = "the limit on reruns was reached before its turn"
ONLY_RANDOMISED = "it appears only when addresses are randomised, and then they do not repeat"
NO_STACK = "it was written by code without a file, such as a JIT compiler's, which has no names"
