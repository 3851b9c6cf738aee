"""Gathers many small pieces into captures of bounded size."""

from collections.abc import Callable, Iterable

from pudica.validators.capture import Gap, MemoryCapture
from pudica.validators.places import Place

BATCH_SIZE = 16 << 20
OVERLAP = 4096  # what is searched again where a run of bytes is cut
MAX_GAPS = 1000
# A piece's place takes memory too.
_PIECE_COST = 256
# A match may reach a byte or two further by chance, and would then take its neighbour's place.
_SPACER = bytes(16)


class Batches:
    """Hands what is added to `search`, in captures of at most 16 MiB."""

    def __init__(
        self,
        name: str,
        search: Callable[[MemoryCapture], None],
        kind: Callable[[str], MemoryCapture] = MemoryCapture,
    ) -> None:
        self._name, self._search, self._kind = name, search, kind
        self._batch, self._cost = kind(name), 0
        self._named: set[str] = set()

    @property
    def current(self) -> MemoryCapture:
        """The capture that the last chunk went into."""
        return self._batch

    def add(self, chunks: Iterable[bytes], place: Place, address: int | None = None) -> None:
        """Add one run of adjoining bytes, of any length, given in chunks of up to a few MiB."""
        lead, is_new = _SPACER, True
        for chunk in filter(None, chunks):
            if self._cost + OVERLAP + len(chunk) + 2 * _PIECE_COST > BATCH_SIZE:
                self.flush()
                is_new = True
            if is_new:
                self._batch.add(lead, place, None if address is None else address - len(lead))
                self._cost += len(lead) + _PIECE_COST
            self._batch.add(chunk, place, address)
            self._cost += len(chunk) + _PIECE_COST
            lead, is_new = (lead + chunk[-OVERLAP:])[-OVERLAP:], False
            address = None if address is None else address + len(chunk)

    def leave_out(self, reason: str, size: int | None = None) -> None:
        """Name a gap, once."""
        if reason not in self._named and len(self._named) < MAX_GAPS:
            self._named.add(reason)
            self._batch.gaps.append(Gap(reason, size=size))

    def flush(self) -> None:
        """Search what has gathered."""
        batch, self._batch, self._cost = self._batch, self._kind(self._name), 0
        if batch.gaps and not batch.size:
            batch.add(_SPACER, self._name)  # an empty capture would count as a failed one
        if batch.size:
            self._search(batch)
