"""XOMOS's benchmarks (6.3 and 6.4), counted by the cycle model."""

from collections.abc import Callable

from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.processor.abi import EnclaveTask
from pudica.targets.processor.chip import TrapCause
from pudica.targets.processor.costs import Costs
from pudica.targets.processor.designs import Design
from pudica.targets.processor.kernel import HostedProcess, Kernel
from pudica.targets.processor.service import ProcessorService
from pudica.targets.replica.requests import KnownRequest
from pudica.validators.errors import PudicaError

REPEATS, TIME_SLICE, MOST_SLICES = 16, 100_000, 1000


class Benchmarks:
    """Each returns what one round costs, on a machine of its own."""

    def __init__(self, design: Design, keys: LabKeys) -> None:
        self._service = ProcessorService(design, keys)

    def system_call(self, from_compartment: bool) -> Costs:
        """An empty call, through the shared library."""
        return self._per_trap(
            EnclaveTask.CALLS if from_compartment else EnclaveTask.OPEN_CALLS, TrapCause.SYSTEM_CALL
        )

    def signal(self) -> Costs:
        """A fault in the compartment, whose handler steps over the instruction."""
        return self._per_trap(EnclaveTask.FAULTS, TrapCause.INVALID_INSTRUCTION)

    def context_switch(self, request: KnownRequest) -> Costs:
        """Saving and restoring the registers of a signature that is under way."""
        kernel, process, _ = self._service.boot()
        process.requests.append(request.packed())
        kernel.run(process, TIME_SLICE)

        def switch() -> None:
            kernel.preempt()
            kernel.run(process, 0)

        return _mean(kernel, process, switch)

    def allocation(self) -> Costs:
        """From the program's start through `xom_alloc`."""
        kernel, process, _ = self._service.boot()
        before = kernel.costs()
        while not process.index and not process.ending:
            kernel.run(process, 1)
        return kernel.costs() - before

    def signature(self, task: EnclaveTask, request: KnownRequest) -> tuple[Costs, bytes]:
        """One request, with cold caches and a timer's interrupts. Also returns the reply."""
        kernel, process, _ = self._service.boot(task=task)

        def sign() -> None:
            kernel.processor.cache.flush()
            process.replies.clear()
            process.requests.append(request.packed())
            for _ in range(MOST_SLICES):
                kernel.run(process, TIME_SLICE)
                kernel.preempt()
                if process.replies:
                    return
            raise PudicaError(f"the signer gave no answer: {process.ending or 'it hangs'}")

        return _mean(kernel, process, sign, repeats=1), process.replies[0]

    def _per_trap(self, task: EnclaveTask, cause: TrapCause) -> Costs:
        kernel, process, _ = self._service.boot(task=task)

        def up_to_next_trap() -> None:
            traps = process.traps[cause]
            while process.traps[cause] == traps and not process.ending:
                kernel.run(process, 1)

        up_to_next_trap()
        up_to_next_trap()
        return _mean(kernel, process, up_to_next_trap)


def _mean(
    kernel: Kernel, process: HostedProcess, work: Callable[[], None], repeats: int = REPEATS
) -> Costs:
    """Return the mean cost of the work, after a first round that brings its pages in."""
    work()
    before = kernel.costs()
    for _ in range(repeats):
        work()
    if process.ending:
        raise PudicaError(f"the benchmark's program was ended: {process.ending}")
    return (kernel.costs() - before) // repeats
