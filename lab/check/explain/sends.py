"""Finds the system calls by which a rerun writes or sends the same copies again."""

from collections.abc import Callable, Hashable, Sequence

from pudica.lab.check.capture.batches import Batches
from pudica.lab.check.capture.files import ProgramFiles
from pudica.lab.check.capture.given import GivenFiles
from pudica.lab.check.capture.labels import Labeller
from pudica.lab.check.capture.microns import Microns
from pudica.lab.check.capture.sending import SENDING_CALLS, Sending
from pudica.lab.check.capture.streams import MAX_STREAMS, Streams
from pudica.lab.check.explain.copies import Copy
from pudica.targets.tracing.ptrace import SystemCall
from pudica.targets.tracing.supervisor import Process, Returned, Supervisor
from pudica.validators.places import Place, without_numbers

SENDING = frozenset(each.number for each in SENDING_CALLS)

OnSent = Callable[[Sequence[Copy]], None]


class SentCopies(Streams):
    """Takes the place of a check's streams, and tells which call completes a copy in one."""

    def __init__(
        self, copies: Sequence[Copy], given: GivenFiles, labeller: Labeller, microns: Microns
    ) -> None:
        nowhere = Batches("", lambda _: None)
        super().__init__(nowhere, set)
        self._copies, self._files = copies, ProgramFiles(nowhere, given, labeller)
        self._sending = Sending(self, nowhere, self._files, labeller, microns)
        self._longest = max((len(copy.data) for copy in copies), default=0)
        self._tails: dict[Hashable, bytes] = {}
        self._completed: list[Copy] = []

    def close(self) -> None:
        self._files.close()

    def handle(
        self, supervisor: Supervisor, process: Process, tid: int, call: SystemCall, on_sent: OnSent
    ) -> Returned | None:
        """Look into one of `SENDING`. Return what is left to do once it is over."""

        def tell() -> None:
            completed, self._completed = self._completed, []
            if completed:
                on_sent(completed)

        rest = self._sending.handle(supervisor, process, tid, call)
        tell()

        def returned(result: int | None) -> None:
            if rest:
                rest(result)
            tell()

        return returned if rest else None

    def add(self, destination: Hashable, place: Place, data: bytes, writer: Hashable) -> None:
        tail, site = self._tails.pop(destination, b""), without_numbers(place.label)
        joined = tail + data
        for copy in self._copies:
            if copy.finding.site == site:
                start = max(len(tail) - len(copy.data) + 1, 0)
                self._completed += [copy] * joined.count(copy.data, start)
        self._tails[destination] = joined[-self._longest :]
        if len(self._tails) > MAX_STREAMS:
            del self._tails[next(iter(self._tails))]
