"""Enumerates what a writer of data can do to one transaction's inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pudica.targets.model.footprint import marked_words
from pudica.targets.replica.boundaries import WORD, Boundary, Overwrite, Redirect
from pudica.targets.replica.instance import Instance
from pudica.validators.traces.recording import Content

BLOCK, NEAR, STRIDE = 16, 48, 256
ALL_ONES = (1 << 64) - 1
HALF_BITS, SMALL = 32, 1 << 16
FEW = 4  # each of the core's back ends and modes, and the first number that is none
POWERS_OF_TWO = [1 << power for power in range(13)]  # the sizes of buffers, up to a page


@dataclass(frozen=True)
class Change:
    """One write by the attacker: a new value for a word, or a new target for a pointer."""

    describe: Callable[[], str]  # naming an address takes longer than trying a change
    # The same change for each instance, whose ciphertext is its own. It takes the instance's index.
    made_for: Callable[[int], Overwrite | Redirect]


def _word(memory: bytes, offset: int) -> int:
    return int.from_bytes(memory[offset : offset + WORD], "little")


def _small_numbers(values: Sequence[int], read: int) -> Iterator[tuple[int, int]]:
    """Yield the lowest bit and the value of each field that may be a length, an index or a mode."""
    for half in (0, HALF_BITS):
        if mask := read & (1 << HALF_BITS) - 1 << half:
            shift = (mask & -mask).bit_length() - 1
            number, *others = {(value & mask) >> shift for value in values}
            if number < SMALL and not others:
                yield shift, number


def _at_bit(shift: int) -> str:
    return f" at bit {shift}" if shift else ""


def _plausible_others(number: int) -> list[int]:
    """Return values that a loose check lets through, where it stops zero and a huge one."""
    same_if_cut_short = (number + (1 << bit) for bit in (8, 16, 31))
    near = max(number - 1, 0), number + 1, number + BLOCK
    return sorted({*near, *range(FEW), *same_if_cut_short, *POWERS_OF_TWO})


class Changes:
    """All the changes to try at one boundary.

    `earlier` has each instance's boundaries so far, of earlier requests too, ending with this one.
    """

    def __init__(self, instance: Instance, earlier: Sequence[Sequence[Boundary]]) -> None:
        self._instance, self._earlier = instance, earlier
        self._base, self._names = instance.sandbox.program.base, instance.sandbox.names
        self._now = [boundaries[-1] for boundaries in earlier]
        self.words = marked_words(self._now[0].read)
        self.pointers = [at for at in self.words if self._is_pointer(at)]

    def _is_pointer(self, offset: int) -> bool:
        values = {_word(boundary.memory, offset) for boundary in self._now}
        is_whole = _word(self._now[0].read, offset) == ALL_ONES
        return (
            is_whole
            and len(values) == 1
            and 0 <= values.pop() - self._base < len(self._now[0].memory)
        )

    def __iter__(self) -> Iterator[Change]:
        yield from self.of_pointers()
        yield from self.of_values()

    def of_pointers(self) -> Iterator[Change]:
        """Yield the changes that aim a pointer elsewhere, be it in memory or passed in."""
        for offset in self.pointers:
            yield from self._redirects(self._base + offset, _word(self._now[0].memory, offset))
        for name, origin in self._instance.ready.passed_pointers.items():
            yield from self._redirects(f"the pointer to {name}", origin)

    def of_values(self) -> Iterator[Change]:
        """Yield the changes that overwrite a word that is read."""
        for offset in self.words:
            yield from self._overwrites(offset)

    def _overwrites(self, offset: int) -> Iterator[Change]:
        read = _word(self._now[0].read, offset)
        values = [_word(boundary.memory, offset) for boundary in self._now]
        ways = {"is set to an earlier value": self._earlier_values(offset)}
        if offset not in self.pointers:
            ways["has a bit flipped"] = [value ^ read & -read for value in values]
            ways["is set to zero"] = [0] * len(values)
            ways["is set to a large value"] = [ALL_ONES] * len(values)
            for shift, number in _small_numbers(values, read):
                ways |= {
                    f"has {number} changed to {other}{_at_bit(shift)}": [
                        v ^ (number ^ other) << shift for v in values
                    ]
                    for other in _plausible_others(number)
                    if not (number ^ other) << shift & ~read
                }
        tried = [values]
        for how, wanted in ways.items():
            new = [old & ~read | value & read for old, value in zip(values, wanted, strict=True)]
            if new not in tried:
                tried.append(new)
                made = [Overwrite(self._base + offset, n.to_bytes(WORD, "little")) for n in new]
                yield Change(partial(self._describe, self._base + offset, how), made.__getitem__)

    def _earlier_values(self, offset: int) -> list[int]:
        """Return each instance's word at the last boundary where the first's had another value."""
        history, now = self._earlier[0], _word(self._now[0].memory, offset)
        others = (
            at for at in reversed(range(len(history))) if _word(history[at].memory, offset) != now
        )
        when = next(others, -1)
        return [_word(boundaries[when].memory, offset) for boundaries in self._earlier]

    def _redirects(self, pointer: int | str, origin: int) -> Iterator[Change]:
        size = self._names.size_from(origin) or WORD
        # These come first: after a flip, a pointer to code would run what the model cannot.
        plain = {0: "is set to zero", ALL_ONES & -BLOCK: "is set to a large value"}
        plain |= {origin ^ 1: "has a bit flipped", origin ^ BLOCK: "has another bit flipped"}
        for target in dict.fromkeys([*plain, *sorted(self._targets(size) - {origin})]):
            made = [Redirect(pointer if isinstance(pointer, int) else None, origin, size, target)]
            describe = partial(self._describe, pointer, plain.get(target, target))
            yield Change(describe, (made * len(self._now)).__getitem__)

    def _describe(self, word: int | str, how: int | str) -> str:
        """Put a change into words. A number is an address: of the word, or where it is aimed."""
        name = word if isinstance(word, str) else self._names.place(word)
        return f"{name} {how if isinstance(how, str) else f'is aimed at {self._names.place(how)}'}"

    def _targets(self, size: int) -> set[int]:
        """Return the addresses at which to aim a pointer to `size` bytes.

        They are where the data starts or ends near an edge of a secret; and between those, in
        strides.
        """
        ready = self._instance.ready
        areas = {at: sorted(layout.edges()) for at, layout in ready.workspaces.items()}
        areas |= {at: [0, key.size] for key, at in ready.places(Content.MASTER_KEY).items()}
        found: set[int] = set()
        for start, edges in areas.items():
            ends = (edges[0] - size, edges[-1] - size)
            for edge in (*edges, *ends):
                middle = start + edge & -BLOCK
                found.update(range(middle - NEAR, middle + NEAR + 1, BLOCK))
            found.update(range(start - size & -BLOCK, start + edges[-1], STRIDE))
        return found
