"""Goes through the captures in one file, wherever each of them is then searched."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

from pudica.validators.capture import Capture, MemoryCapture
from pudica.validators.dumps.container import Container
from pudica.validators.dumps.formats import Unpacker
from pudica.validators.dumps.sharing import Share
from pudica.validators.dumps.source import Source
from pudica.validators.findings import ScanResult
from pudica.validators.search.scanner import Scanner

ENTRY_COST = 400  # about the bytes of memory that a finding or a gap takes


@dataclass(frozen=True)
class Searched:
    """The search of one capture, before it is judged."""

    result: ScanResult
    problems: tuple[str, ...] = ()  # why it may have missed something
    is_container: bool = False
    seconds: float = 0

    @classmethod
    def unfinished(cls, name: str, why: str) -> Self:
        """Return what stands for a dump of whose search nothing is known."""
        return cls(ScanResult(name, "unknown", 0, marker_found=False), (why,))

    def doubted(self, problem: str) -> Self:
        """Return it with one more problem."""
        return replace(self, problems=(*self.problems, problem))

    @property
    def cost(self) -> int:
        """About the bytes of memory that it takes."""
        return ENTRY_COST * (2 + len(self.result.findings) + len(self.result.gaps))


def is_secret(scanner: Scanner, name: str) -> bool:
    """Whether a member's or a process's name gives a key away, and must not be shown."""
    capture = MemoryCapture("name")
    capture.add(name.encode(errors="surrogateescape"), "name")
    return scanner.scan(capture, threads=1).count > 0


def timed(search: Callable[[Capture], Searched], capture: Capture) -> Searched:
    """Search a capture, and note how long that took."""
    started = time.monotonic()
    searched, is_container = search(capture), isinstance(capture, Container)
    return replace(searched, is_container=is_container, seconds=time.monotonic() - started)


def walk(
    source: Source,
    name: str,
    scanner: Scanner,
    share: Share,
    search: Callable[[Capture], Searched],
) -> Generator[Searched, None, None]:
    """Yield the search of the dump, or of each one in an archive and then of the archive itself."""
    cost = 0
    with closing(Unpacker(share).walk(source, name)) as captures:
        for count, capture in enumerate(captures, 1):
            if capture.name != name and is_secret(scanner, capture.name.removeprefix(name)):
                capture.name = f"{name}:(member {count}, whose name is secret)"
            share.expect_tables(cost)  # beside other dumps, results wait for their turn
            searched = timed(search, capture)
            cost += searched.cost
            yield searched
