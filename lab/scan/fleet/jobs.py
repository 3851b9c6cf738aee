"""The three kinds of work that a client asks of a worker."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeVar

from pudica.lab.scan.fleet.identity import SharedFile
from pudica.lab.scan.ranges import Parcel, search_range
from pudica.lab.scan.walk import Searched, walk
from pudica.validators.capture import Capture
from pudica.validators.dumps.address_space import ProgramSpot
from pudica.validators.dumps.elf import ElfDump
from pudica.validators.dumps.sharing import Share, TooLargeToShareError
from pudica.validators.findings import Finding
from pudica.validators.search.pieces import Piece
from pudica.validators.search.scanner import Scanner

MAX_ANSWER = 32 << 20  # in the client's memory

Answer = TypeVar("Answer", covariant=True)


class WorkerJob(Protocol[Answer]):
    """Work that any worker of the scan can do, any number of times."""

    def run(self, scanner: Scanner, share: Share) -> Answer: ...


@dataclass(frozen=True)
class RangeJob:
    """Search one range of a plain file that the worker reads itself."""

    file: SharedFile
    own: range

    def run(self, scanner: Scanner, share: Share) -> Piece:
        with self.file.opened(share) as source:
            return search_range(scanner, source, self.own)


@dataclass(frozen=True)
class ParcelJob:
    """Search one range of a capture, whose bytes come with the job."""

    parcel: Parcel
    size: int | None  # of the capture

    def run(self, scanner: Scanner, share: Share) -> Piece:
        own = self.parcel.own
        return scanner.search_range(self.parcel.chunks, own.start, own.stop, self.size)


class SearchedAfar(NamedTuple):
    """A worker's search of a capture. Variables get their names from the client's programs."""

    searched: Searched
    spots: dict[int, ProgramSpot]  # by the offset of a finding

    def named(self) -> Searched:
        """Return the search as this machine would have made it."""

        def named(finding: Finding) -> Finding:
            place = spot.place() if (spot := self.spots.get(finding.offset)) else None
            return finding.at(place.at(finding.address)) if place else finding

        result = self.searched.result
        findings = [*map(named, result.findings)]
        return replace(self.searched, result=replace(result, findings=findings))


@dataclass(frozen=True)
class FileJob:
    """Search all that is in a file that the worker reads itself."""

    file: SharedFile
    name: str

    def run(self, scanner: Scanner, share: Share) -> list[SearchedAfar]:
        answer: list[SearchedAfar] = []
        spots: dict[int, ProgramSpot] = {}

        def search(capture: Capture) -> Searched:
            if isinstance(capture, ElfDump):
                capture.reads_programs = False
            result = scanner.scan(capture, copy_to=lambda _: share.check(), threads=1)
            for finding in result.findings:
                if isinstance(capture, ElfDump) and (spot := capture.program_spot(finding.offset)):
                    spots[finding.offset] = spot
            return Searched(result)

        with self.file.opened(share) as source:
            cost = 0
            for searched in walk(source, self.name, scanner, share, search):
                if (cost := cost + searched.cost) > MAX_ANSWER:
                    raise TooLargeToShareError
                answer.append(SearchedAfar(searched, spots.copy()))
                spots.clear()
        return answer
