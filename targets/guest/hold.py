"""Stops the service's vCPU in mid-operation, in a guest that runs without the model.

The guest is stopped at random moments until one fits. A miss costs a millisecond, so it does not
matter how short an operation is, or how seldom one runs. On RTM hardware the stop aborts the
transaction, and the vCPU stands at the abort handler with its busy flag still set.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pudica.targets.guest import qemu
from pudica.targets.guest.gdb import Debugger
from pudica.targets.guest.ram import KERNEL_TEXT
from pudica.validators.errors import PudicaError

OTHER_THREAD, SERVICE_THREAD = 1, 2
MAX_PAUSE = 0.002
# Without KASLR, the modules follow the 512 MiB that are set aside for the kernel's own code.
KERNEL_CODE = range(KERNEL_TEXT, KERNEL_TEXT + (512 << 20))


class CpuHold:
    """A debugger on a guest, which can hold the service's vCPU in mid-operation."""

    def __init__(self, guest: qemu.Guest, randomness: random.Random) -> None:
        """Attach to the guest, and let it boot."""
        self._guest, self._randomness = guest, randomness
        self._debugger = Debugger(guest.debug_link)
        guest.talk(lambda: self._debugger.ask("qC"))
        guest.talk(self._debugger.resume)

    @contextmanager
    def holding(self, is_mid_operation: Callable[[], bool], other_runs: bool) -> Iterator[None]:
        """Keep the service's vCPU stopped for the block. Interrupts for it stay pending."""
        talk, debugger = self._guest.talk, self._debugger
        talk(lambda: self._stop_when(is_mid_operation))
        if other_runs:
            talk(lambda: debugger.resume(only=OTHER_THREAD))
        yield
        if other_runs:
            talk(debugger.interrupt)
        talk(debugger.resume)

    def _stop_when(self, is_mid_operation: Callable[[], bool]) -> None:
        debugger, deadline = self._debugger, time.monotonic() + qemu.ANSWER_SECONDS
        while time.monotonic() < deadline:
            time.sleep(self._randomness.uniform(0, MAX_PAUSE))
            debugger.interrupt()
            # In the kernel's own code it may hold a lock that the other vCPU needs.
            if is_mid_operation() and debugger.registers(SERVICE_THREAD)["rip"] not in KERNEL_CODE:
                return
            debugger.resume()
        raise PudicaError(f"no operation was under way within {qemu.ANSWER_SECONDS:g} s")
