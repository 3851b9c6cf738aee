"""The kernel module as a replica: from its ioctl down, with the kernel stubbed."""

import struct

from pudica.targets.model.pages import PAGE
from pudica.targets.protocol.client import HASHES, MAX_BODY, REPLY, REQUEST
from pudica.targets.protocol.transports import EXCHANGE, IOCTL_EXCHANGE, IOCTL_VERSION
from pudica.targets.replica.base import Ready, StartState
from pudica.targets.replica.core import CoreReplica, digest_stub
from pudica.targets.replica.layouts import read_layouts
from pudica.targets.replica.sandbox import Sandbox, StoppedError
from pudica.validators.traces.recording import Content, Declared

TOKEN = 0x70CE
# Linux 6.2 made it the first member of pcpu_hot, which 6.8 also knows by a second name.
_CURRENT_TASK = {"current_task", "pcpu_hot", "const_pcpu_hot"}
_KMALLOC = ("kmalloc_order", "kmalloc_large", "__kmalloc_large_noprof")  # 5.15, 6.1, 6.10
_NO_EFFECT = (
    "__cond_resched _raw_spin_lock _raw_spin_unlock down_read_killable up_read kernel_fpu_end "
    "kernel_fpu_begin_mask usleep_range_state wait_for_random_bytes"
)


class ModuleReplica(CoreReplica):
    """The kernel module as a replica, which takes requests through its ioctl."""

    def set_up(self, sandbox: Sandbox, start: StartState) -> Ready:
        workspace = self.workspace_layout()
        self.fill_keyring(sandbox, start)
        # The job is the first member of what the ioctl allocates.
        allocated = sandbox.allocate("worker", 4 * PAGE)
        sandbox.names.add("worker.job", allocated, self.layouts()[0])
        space = sandbox.allocate("the CPU's space", workspace.size + PAGE)
        sandbox.names.add("workspace", space, workspace)
        spaces = sandbox.allocate("mimosa_spaces[]", 8)
        sandbox.write(spaces, space.to_bytes(8, "little"))
        sandbox.set("mimosa_spaces", spaces)
        task = sandbox.allocate("task", 4 * PAGE)
        for name in _CURRENT_TASK & self.program.symbols.keys():
            sandbox.set(name, task)
        sandbox.set("splits", start.splits, 4)
        sandbox.set("back_end", (start.back_end or self.back_ends[0]).number, 4)
        for number in HASHES.values():
            sandbox.set("hashes", number, offset=8 * number)
        sandbox.set("token", TOKEN)
        self._describe_memory(sandbox)
        halves = struct.unpack("<QQ", start.master)
        sandbox.debug_registers = {"dr0": halves[0], "dr1": halves[1], "dr2": TOKEN}
        _add_stubs(sandbox, allocated, 4 * PAGE)

        file = sandbox.allocate("file", PAGE)
        sandbox.write(file, b"\xff" * PAGE)  # opened with every right
        call = sandbox.allocate("the caller's argument", EXCHANGE.size)
        request = sandbox.allocate("the caller's request", REQUEST.size + MAX_BODY)
        reply = sandbox.allocate("the caller's reply", capacity := REPLY.size + MAX_BODY)

        def begin(data: bytes) -> None:
            sandbox.show(request, data)
            sandbox.show(call, EXCHANGE.pack(IOCTL_VERSION, len(data), capacity, 0, request, reply))
            sandbox.enter("mimosa_ioctl", file, IOCTL_EXCHANGE, call)

        def finish() -> bytes:
            if (size := sandbox.finish()) > capacity:
                raise StoppedError(f"the module's ioctl failed with error {(1 << 64) - size}")
            return sandbox.read(reply, size)

        master_key = Declared("DR0 and DR1", Content.MASTER_KEY, None, 16)
        return self.ready(sandbox, start, allocated, space, master_key, begin, finish)

    def _describe_memory(self, sandbox: Sandbox) -> None:
        """Tell the module where it lies, as the loader does."""
        (module,) = read_layouts(self.program.path, "/workers.c", "module")
        if "core_layout" in module.members:
            place = whole = module.find("core_layout")
        else:  # since Linux 6.4 an array of parts, of which the first will do for all
            place = module.find("mem")
            (whole,) = read_layouts(self.program.path, "/workers.c", "module_memory")
        for name, value in (("base", self.program.base), ("size", len(self.program.image))):
            member = whole.find(name)
            sandbox.set("__this_module", value, member.size, place.offset + member.offset)


def _add_stubs(sandbox: Sandbox, allocated: int, capacity: int) -> None:
    def kmalloc(size: int, *_: int) -> int:
        return allocated if size <= capacity else 0

    def kfree_sensitive(address: int, *_: int) -> None:
        sandbox.show(address, bytes(capacity))

    def copy(to: int, source: int, size: int, *_: int) -> None:
        sandbox.show(to, sandbox.read(source, size))

    def get_random_bytes(out: int, size: int, *_: int) -> None:
        sandbox.show(out, sandbox.random_bytes(size))

    def digest(number: int, data: int, size: int, out: int, *_: int) -> None:
        digest_stub(sandbox, number, data, size, out)

    sandbox.stubs |= dict.fromkeys(_NO_EFFECT.split(), lambda *_: 0)
    sandbox.stubs |= dict.fromkeys(_KMALLOC, kmalloc)
    sandbox.stubs |= {"_copy_from_user": copy, "_copy_to_user": copy}
    sandbox.stubs |= {"kfree_sensitive": kfree_sensitive, "get_random_bytes": get_random_bytes}
    sandbox.stubs["crypto_shash_tfm_digest"] = digest
