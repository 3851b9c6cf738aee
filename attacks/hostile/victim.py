"""The signer on a machine whose operating system and memory bus are the attacker's."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, count, cycle, groupby, islice
from operator import attrgetter

from pudica.attacks.base import Attack, Scene
from pudica.targets.base import Capability
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.processor.bus import Transfer
from pudica.targets.processor.kernel import HostedProcess
from pudica.targets.processor.service import ProcessorService
from pudica.targets.protocol.client import Request
from pudica.targets.replica.requests import KnownRequest
from pudica.validators.errors import PudicaError

LONGEST_OPERATION = 100_000_000  # instructions; RSA-4096 takes under half of that
START_UP = 1000  # are enough to reach the first request

Burst = list[Transfer]  # the writes with which one line left the chip: its own, then any metadata


class ProcessorAttack(Attack):
    """An attack by the operating system of a modelled processor, or from its bus."""

    needs = frozenset({Capability.PROCESSOR})
    needs_clients = False
    only_in_model = varied_keys = slow = True


class Victim:
    """A freshly booted machine, with the signer waiting for a request."""

    def __init__(self, scene: Scene, keys: LabKeys | None = None) -> None:
        service = scene.service_as(ProcessorService)
        self.keys, self._scene = keys or service.keys, scene
        self.kernel, self.process, self.witness = service.boot(keys)
        self.processor, self.pager = self.kernel.processor, self.kernel.pager
        self.bus, self.ram = self.processor.bus, self.processor.bus.ram
        self.kernel.run(self.process, START_UP)

    @cached_property
    def quickest_key(self) -> str:
        """The id of the shortest key, with the usual exponent if there is one."""
        public = {
            name: key.public_key().public_numbers() for name, key in self.keys.private.items()
        }
        return min(public, key=lambda name: (public[name].n.bit_length(), public[name].e != 65537))

    @property
    def is_working(self) -> bool:
        """Whether it has yet to answer, and still can."""
        return not (self.process.replies or self.process.ending)

    def ask(self, key_id: str | None = None) -> None:
        """Hand in a request to sign a random message."""
        message = self._scene.randomness.randbytes(32)
        self.request = KnownRequest("", Request.SIGN_PKCS1, message, key_id or self.quickest_key)
        self.process.replies.clear()
        self.process.requests.append(self.request.packed())

    def run(self, instructions: int = LONGEST_OPERATION) -> None:
        self.kernel.run(self.process, instructions)

    def flush(self, keep: bool = False) -> list[Burst]:
        """Empty the cache, as enough other work would, and return the writes on the bus.

        With `keep`, its lines are only written back.
        """
        with self.bus.tapped() as transfers, self.kernel.ending_on_error(self.process):
            self.processor.cache.flush(keep=keep)
        writes = (transfer for transfer in transfers if transfer.is_write)
        return [list(burst) for _, burst in groupby(writes, attrgetter("burst"))]

    def interrupt(self) -> list[Burst]:
        """Interrupt it, and return all that leaves the chip only because of that."""
        self.flush()
        self.kernel.preempt()
        return self.flush()

    def beside(self) -> HostedProcess:
        """Return a process of the same program under another key, with a request."""
        release = self._scene.service_as(ProcessorService).release(self.keys)
        other = self.kernel.spawn(release.package)
        other.requests.append(self.request.packed())
        return other

    def page_all_in(self) -> None:
        """Load all its private pages. It must have run, so that it has its key."""
        with self.kernel.ending_on_error(self.process):
            for page in list(self.process.space.disk):
                self.pager.page_in(self.process.space, page)

    def second_thread(self) -> HostedProcess:
        """Return a new process on the same private pages, with a request."""
        self.page_all_in()
        other = self.kernel.spawn(self.process.package)
        other.space.table |= {at: m for at, m in self.process.space.table.items() if m.is_private}
        other.requests.append(self.request.packed())
        return other

    def is_right(self) -> bool:
        """Whether it has answered with the right signature."""
        key = self.keys.private[self.request.key_id]
        return any(self.request.accepts(key, reply) for reply in self.process.replies)

    def sign(
        self,
        key_id: str | None = None,
        slices: Iterator[int] | None = None,
        between: Callable[[], object] = lambda: None,
    ) -> int:
        """Have it sign, count the answer, and return how many instructions that took.

        After each of the `slices` of instructions comes `between`, which must do it no harm.
        """
        self.ask(key_id)
        began = self.processor.instructions
        for length in slices or ():
            self.run(length)
            if not self.is_working or self.processor.instructions - began > LONGEST_OPERATION:
                break
            between()
        self.run()
        if not self.process.replies:
            raise PudicaError(f"the signer gave no answer: {self.process.ending or 'it hangs'}")
        self._scene.load.verified += self.is_right()
        self._scene.load.wrong += not self.is_right()
        return self.processor.instructions - began

    def sign_until_enough(self, between: Callable[[], object], stops: int) -> None:
        """Have it sign with each key, and then the quickest, with about so many stops in each."""
        randomness, length = self._scene.randomness, self.sign()
        wanted = max(self._scene.operations - self._scene.load.verified, len(self.keys.private))
        for key_id in islice(chain(self.keys.private, cycle([self.quickest_key])), wanted):
            size = (
                self.keys.private[key_id].key_size / self.keys.private[self.quickest_key].key_size
            )
            longest = 2 * length * size**3 / stops
            self.sign(key_id, (1 + int(randomness.uniform(0, longest)) for _ in count()), between)
