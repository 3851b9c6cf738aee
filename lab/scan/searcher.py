"""What a scan asks of whoever does its searching: this machine's cores, or a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator

from pudica.lab.scan.files import DumpFile
from pudica.lab.scan.walk import Searched, walk
from pudica.validators.capture import Capture
from pudica.validators.dumps import open_source
from pudica.validators.dumps.sharing import Share
from pudica.validators.search.scanner import Scanner

Prepare = Callable[[Capture], None]  # called with each capture that is read on this machine


class Searcher(ABC):
    """Searches dumps. Up to `lanes` threads call it at once."""

    scanner: Scanner
    lanes: int

    @abstractmethod
    def search_capture(self, capture: Capture, weight: float, share: Share) -> Searched:
        """Search a capture that is read on this machine, with this `weight` of all the means."""

    def search_file(
        self, dump: DumpFile, share: Share, prepare: Prepare
    ) -> Generator[Searched, None, None]:
        """Yield the search of each capture in a file."""

        def search(capture: Capture) -> Searched:
            prepare(capture)
            return self.search_capture(capture, dump.weight, share)

        with open_source(dump.path, share) as source:
            yield from walk(source, dump.name, self.scanner, share, search)

    @abstractmethod
    def close(self) -> None:
        """End the work that is still under way."""
