"""Searches all that is captured of a program, and keeps the results by moment."""

import os
import pickle
import shutil
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pudica.lab.check.signing.working_values import can_sign
from pudica.targets.tracing.supervisor import Process
from pudica.validators.capture import Gap, MemoryCapture
from pudica.validators.dumps import open_dump
from pudica.validators.findings import Finding, ScanResult, combine
from pudica.validators.keys.secret import Secret
from pudica.validators.keys.user_keys import UserKey
from pudica.validators.places import Region
from pudica.validators.search.for_users import fields_taken, scanner_for
from pudica.validators.search.scanner import Scanner

HELD_ON_DISK, WRITINGS_HELD = 4 << 30, 4 << 20
SECRET_MEMORY = "/secretmem"  # how /proc names it
LATER_SHARE = 0.01  # of the budget of false alarms
NOT_HELD = "the working values of signatures, in captures that there was no room to keep"
NOT_SEARCHED = "there was no room to keep a capture until the session secrets were known"


@dataclass(frozen=True)
class Core:
    """The core file of one process, taken at one moment."""

    moment: str
    name: str
    path: Path
    process: Process | None = None
    micron: str = ""  # its name, if the process is one
    gaps: Sequence[Gap] = ()  # what the file lacks, and does not say itself


@dataclass(frozen=True)
class FoundBytes:
    """The bytes of a finding, by which --explain knows the copy again. They go into no report."""

    data: bytes = field(repr=False)
    process: Process | None  # if they are from a core


class _Held(NamedTuple):
    path: Path
    core: Core | None  # without one, the file is a pickled MemoryCapture


class Searches:
    """The searches of one check. `results` are kept by moment, such as "before" or "exit".

    What follows from a signature is known only at the end. So if a key can sign, the captures stay
    in the folder until `search_again`. With `hold` they do so in any case, for `search_moments`.
    Two threads may add to it at once.
    """

    def __init__(
        self, keys: Sequence[UserKey], folder: Path, keep_cores: bool, hold: bool = False
    ) -> None:
        self.results: dict[str, list[ScanResult]] = defaultdict(list)
        self.found: dict[tuple[str, Finding], FoundBytes] = {}  # by moment and finding
        self.details: dict[str, object] = fields_taken(keys)
        self.writings: deque[bytes] = deque()  # the last that the program wrote or sent
        self.scanner = scanner_for(keys, share=1 - LATER_SHARE * (2 if hold else 1))
        self.marker = self.scanner.marker
        self._folder, self._keep_cores = folder, keep_cores
        self._holds = hold or any(can_sign(each) for key in keys for each in key.private)
        self._room = min(HELD_ON_DISK, shutil.disk_usage(folder).free // 2) if self._holds else 0
        self._held: dict[tuple[str, int], _Held] = {}  # by moment and place in its results
        self._writings_size = 0
        self._lock = threading.Lock()

    def add_core(self, core: Core) -> None:
        """Search a core that has the marker in its memory. The file is no longer the caller's."""
        held = None
        try:
            result = self._scan_core(self.scanner, core, planted=True)
            result = replace(result, gaps=_gaps_of(core, result.gaps))
            if self._keep_cores or self._take_room(512 * core.path.stat().st_blocks):
                held = _Held(core.path, core)
            self._record(core.moment, result, held)
        finally:
            if not (held or self._keep_cores):
                core.path.unlink()

    def add(self, moment: str, capture: MemoryCapture) -> None:
        """Search pieces of memory, of files or of streams."""
        result, held = self._scan(self.scanner, moment, capture), None
        if self._holds:
            self._note_writings(capture)
            if self._take_room(capture.size or 0):
                with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                    pickle.dump(capture, file)
                held = _Held(Path(file.name), None)
        self._record(moment, result, held)

    def search_moments(self, secrets: Sequence[Secret], moments: Container[str]) -> None:
        """Search some moments' captures for more secrets. Call it before `search_again`.

        The user has asked for these secrets, so a capture that is gone cannot pass.
        """
        scanner = Scanner(secrets, share=LATER_SHARE)
        for moment, results in self.results.items():
            for number, first in enumerate(results if moment in moments else ()):
                if held := self._held.get((moment, number)):
                    results[number] = _merged(first, self._scan_held(scanner, moment, held))
                else:
                    results[number] = replace(first, damage=first.damage or NOT_SEARCHED)

    def search_again(self, secrets: Sequence[Secret], gaps: Sequence[str]) -> None:
        """Search all the captures for more secrets, and give every moment these gaps."""
        scanner = Scanner(secrets, share=LATER_SHARE) if secrets else None
        for moment, results in self.results.items():
            for number, first in enumerate(results):
                reasons = [] if number else [*gaps]
                if scanner and (held := self._held.get((moment, number))):
                    first = _merged(first, self._scan_held(scanner, moment, held))
                elif scanner:
                    reasons.append(NOT_HELD)
                results[number] = replace(first, gaps=[*first.gaps, *map(Gap, reasons)])
        for held in self._held.values():
            if not (held.core and self._keep_cores):
                held.path.unlink()
        self._held.clear()

    def _scan_core(self, scanner: Scanner, core: Core, planted: bool = False) -> ScanResult:
        with open_dump(core.path, core.name) as capture:
            result = scanner.scan(capture, planted)
        with core.path.open("rb") as file:
            for finding in result.findings:
                data = os.pread(file.fileno(), finding.length, finding.offset)
                self.found[core.moment, finding] = FoundBytes(data, core.process)
        return result

    def _scan(self, scanner: Scanner, moment: str, capture: MemoryCapture) -> ScanResult:
        result = scanner.scan(capture)
        content = b"".join(chunk.data for chunk in capture.chunks()) if result.findings else b""
        for finding in result.findings:
            data = content[finding.offset : finding.offset + finding.length]
            self.found[moment, finding] = FoundBytes(data, None)
        return result

    def _scan_held(self, scanner: Scanner, moment: str, held: _Held) -> ScanResult:
        if held.core:
            return self._scan_core(scanner, held.core)
        return self._scan(scanner, moment, pickle.loads(held.path.read_bytes()))

    def _take_room(self, size: int) -> bool:
        with self._lock:
            if fits := self._holds and size <= self._room:
                self._room -= size
        return fits

    def _record(self, moment: str, result: ScanResult, held: _Held | None) -> None:
        with self._lock:
            if held:
                self._held[moment, len(self.results[moment])] = held
            self.results[moment].append(result)

    def _note_writings(self, capture: MemoryCapture) -> None:
        with self._lock:
            for data in capture.pieces_in((Region.FILE, Region.OUTPUT)):
                self.writings.append(data := data[-WRITINGS_HELD // 4 :])
                self._writings_size += len(data)
                while self._writings_size > WRITINGS_HELD:
                    self._writings_size -= len(self.writings.popleft())


def _gaps_of(core: Core, listed: Sequence[Gap]) -> list[Gap]:
    """Return a core's gaps, with one for all of a micron's secret memory."""
    secret = [gap for gap in listed if core.micron and SECRET_MEMORY in gap.reason]
    whole = [Gap(f"the secret memory of the micron '{core.micron}'")] if secret else []
    return [*whole, *core.gaps, *(gap for gap in listed if gap not in secret)]


def _merged(first: ScanResult, second: ScanResult) -> ScanResult:
    return replace(
        first,
        marker_found=first.marker_found and second.marker_found,
        damage=first.damage or second.damage,
        findings=sorted(first.findings + second.findings, key=lambda finding: finding.offset),
        exposures=combine(first.exposures + second.exposures),
    )
