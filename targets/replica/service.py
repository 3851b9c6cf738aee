"""The user-space service as a replica: its start-up, and from pudica_answer down."""

from io import BytesIO

from pudica.targets.model.cpu import Registers
from pudica.targets.model.transaction import Injection
from pudica.targets.protocol.client import MAX_BODY, REPLY, REQUEST
from pudica.targets.protocol.limits import DEFAULT_SPLITS
from pudica.targets.replica.base import Ready, StartState
from pudica.targets.replica.core import CoreReplica
from pudica.targets.replica.layouts import read_layouts
from pudica.targets.replica.libc import add_libc_stubs
from pudica.targets.replica.sandbox import Sandbox
from pudica.validators.traces.recording import Content, Declared


class ServiceReplica(CoreReplica):
    """The user-space service as a replica, which takes requests through pudica_answer."""

    default_splits = DEFAULT_SPLITS
    adapts_splits = True
    probes_at_start = True
    reads_once = True

    def set_up(self, sandbox: Sandbox, start: StartState) -> Ready:
        (worker,) = read_layouts(self.program.path, "/backend_core.c", "pudica_worker")
        worker_address = self.program.address_of("workers")
        job, workspace = (worker_address + worker.find(m).offset for m in ("job", "workspace"))
        sandbox.names.add("worker", worker_address, worker)
        request = sandbox.allocate("request", REQUEST.size + MAX_BODY)
        reply = sandbox.allocate("reply", REPLY.size + MAX_BODY)
        self.fill_keyring(sandbox, start)
        if start.trial_fails:
            self._abort_trial(sandbox, worker_address + worker.find("job.back_end").offset)
        self._start(sandbox, start)

        def begin(data: bytes) -> None:
            sandbox.show(request, data)
            keys = self.program.address_of("keyring")
            sandbox.enter("pudica_answer", worker_address, job, keys, request, reply)

        def finish() -> bytes:
            sandbox.finish()
            size = REPLY.unpack(sandbox.read(reply, REPLY.size))[2]
            return sandbox.read(reply, REPLY.size + size)

        vault = sandbox.read_word(self.program.address_of("pudica_vault"))
        master_key = Declared("the vault", Content.MASTER_KEY, vault, len(start.master))
        return self.ready(sandbox, start, job, workspace, master_key, begin, finish)

    def _abort_trial(self, sandbox: Sandbox, back_end_address: int) -> None:
        def transact(registers: Registers) -> Registers:
            is_trial = sandbox.read(back_end_address, 1)[0] == self.back_ends[0].number
            return sandbox.model.run(registers, Injection(0) if is_trial else None)

        sandbox.transact = transact

    def _start(self, sandbox: Sandbox, start: StartState) -> None:
        (options,) = read_layouts(self.program.path, "/backend_core.c", "options")
        chosen = {"splits": start.splits, "most_splits": start.most_splits}
        chosen |= {"back_end": start.back_end.number} if start.back_end else {}
        for name, value in chosen.items():
            sandbox.set("options", value, options.find(name).size, options.find(name).offset)
        secret_file = BytesIO(start.master)

        def read(_descriptor: int, out: int, size: int, *_: int) -> int:
            sandbox.write(out, data := secret_file.read(size))
            return len(data)

        add_libc_stubs(sandbox)
        sandbox.stubs |= dict.fromkeys(("read", "__read_chk"), read)
        sandbox.call("workers_init")
        sandbox.call("backend_init")
