"""Searches all that is captured of a program, and keeps the results by moment."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pudica.validators.capture import MemoryCapture
from pudica.validators.dumps import open_dump
from pudica.validators.findings import ScanResult
from pudica.validators.keys.user_keys import UserKey
from pudica.validators.search.scanner import Scanner


@dataclass(frozen=True)
class Core:
    """The core file of one process, taken at one moment."""

    moment: str
    name: str
    path: Path


class Searches:
    """The searches of one check. `results` are kept by moment, such as "before" or "exit"."""

    def __init__(self, keys: Sequence[UserKey], folder: Path, keep_cores: bool) -> None:
        self.results: dict[str, list[ScanResult]] = defaultdict(list)
        self._scanner = Scanner([secret for key in keys for secret in key.secrets])
        self._folder, self._keep_cores = folder, keep_cores
        self.marker = self._scanner.marker

    def add_core(self, core: Core) -> None:
        """Search a core that has the marker in its memory. The file is no longer the caller's."""
        try:
            with open_dump(core.path, core.name) as capture:
                self.results[core.moment].append(self._scanner.scan(capture, planted=True))
        finally:
            if not self._keep_cores:
                core.path.unlink()

    def add(self, moment: str, capture: MemoryCapture) -> None:
        """Search pieces of memory, of files or of streams."""
        self.results[moment].append(self._scanner.scan(capture))
