"""Takes a replica's pages away, as NUMA balancing or a hypervisor does at any moment."""

from dataclasses import replace

import unicorn

from pudica.targets.model.cpu import Registers
from pudica.targets.model.pages import PAGE, Presence
from pudica.targets.replica.sandbox import Sandbox
from pudica.validators.places import Place


class AbsentPages:
    """Makes every page of a sandbox go just before the first try of each transaction.

    A page comes back when code outside a transaction reads or runs it, and can be written once such
    code has written to it. What a stub does counts only if the stub calls `touch`.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self.aborts = 0  # for want of a page
        self._sandbox, self._transact = sandbox, sandbox.transact
        self._touched: dict[int, Presence] = {}
        self._is_retry = False
        sandbox.transact, sandbox.model.pages.paging = self._try, self._presence
        engine = sandbox.cpu.engine
        engine.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, self._on_access)
        engine.hook_add(unicorn.UC_HOOK_BLOCK, self._on_block)
        # What was translated before has no hooks.
        engine.ctl_remove_cache(sandbox.program.base, sandbox.program.writable_from)

    def touch(self, address: int, size: int, presence: Presence) -> None:
        """Bring the pages of a range back, to at least this presence."""
        for page in range(address & -PAGE, address + size, PAGE):
            self._touched[page] = max(presence, self._presence(page))

    def starved_of(self) -> Place | None:
        """Return the page for want of which the last try aborted, if it did, with its user."""
        abort, names = self._sandbox.model.last_abort, self._sandbox.names
        if not abort or not abort.missing:
            return None
        state = "not writable" if self._presence(abort.missing & -PAGE) else "absent"
        user = names.function(abort.instruction)
        page = names.place(abort.missing)
        return replace(
            page, label=f"the page of {page} stays {state}, near {user}", written_by=user.written_by
        )

    def _presence(self, page: int) -> Presence:
        return self._touched.get(page, Presence.ABSENT)

    def _try(self, registers: Registers) -> Registers:
        if not self._is_retry:
            self._touched.clear()
        registers = self._transact(registers)
        abort = self._sandbox.model.last_abort
        self._is_retry = abort is not None
        self.aborts += bool(abort and abort.missing)
        return registers

    def _on_access(self, _: unicorn.Uc, kind: int, address: int, size: int, *_rest: object) -> None:
        is_write = kind == unicorn.UC_MEM_WRITE
        self.touch(address, size, Presence.WRITABLE if is_write else Presence.READABLE)

    def _on_block(self, _: unicorn.Uc, address: int, size: int, *_rest: object) -> None:
        self.touch(address, size, Presence.READABLE)
