"""AESKeyFinder and bgrep as second opinions, as in the Mimosa paper's validation.

bgrep takes its pattern on the command line, so this is only for the lab's throwaway keys.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pudica.validators.encodings.aes import round_keys
from pudica.validators.keys.secret import Secret

PAGE, CONTEXT, PIECE = 4096, 256, 16
TIME_LIMIT = 600


@dataclass(frozen=True)
class Opinion:
    """What one outside tool made of a case's captures."""

    tool: str
    worked: bool  # it found the control that was planted for it
    hits: int


class CrossCheck:
    """Collects a case's captures in one file. The tools are slow, so a page goes in only once."""

    def __init__(
        self, secrets: Sequence[Secret], folder: Path, cleared: set[int] | None = None
    ) -> None:
        """Start the file in `folder`, with a control for the tools to find.

        Cases with the same secrets may share `cleared`: pages in which no tool found any.
        """
        self._secrets, self._path = secrets, folder / "cross-check"
        self._tools = {
            name: path for name in ("aeskeyfind", "bgrep") if (path := shutil.which(name))
        }
        self._control = os.urandom(16)
        self._cleared = set() if cleared is None else cleared
        self._seen: set[int] = set()
        self._tail = b""
        self._path.touch(0o600)
        self._path.write_bytes(b"".join(round_keys(self._control)))

    def add(self, data: bytes) -> None:
        """Append the next bytes of a capture, leaving out the pages that were seen before."""
        if not self._tools:
            return
        pieces = [self._tail + data[:CONTEXT]]
        # A short chunk is its own first piece, and must not count as seen before that is written.
        if len(data) <= PAGE + CONTEXT or self._is_new(data):
            pieces += (data[at : at + PAGE + CONTEXT] for at in range(0, len(data), PAGE))
        self._tail = (self._tail + data[-CONTEXT:])[-CONTEXT:]
        with self._path.open("ab") as file:
            file.write(b"".join(piece for piece in pieces if self._is_new(piece)))

    def _is_new(self, data: bytes) -> bool:
        """Whether these bytes have yet to be searched. They will not be new again."""
        # SipHash. hashlib would give up the GIL for each page, and wait behind the load's threads.
        digest = hash(data)
        is_new = digest not in self._seen and digest not in self._cleared
        self._seen.add(digest)
        return is_new

    def opinions(self) -> list[Opinion]:
        """Run each installed tool on the file. If all work and find nothing, clear its pages."""
        with self._path.open("ab") as file:
            file.write(bytes(CONTEXT))  # aeskeyfind misses a schedule that ends the file
        ask = {"aeskeyfind": self._ask_aeskeyfind, "bgrep": self._ask_bgrep}
        opinions = [Opinion(name, *ask[name](path)) for name, path in self._tools.items()]
        if all(opinion.worked and not opinion.hits for opinion in opinions):
            self._cleared |= self._seen
        return opinions

    def _output(self, *argv: str) -> list[bytes]:
        """Run a tool on the file, and return the words it prints. Its exit code is of no use."""
        try:
            done = subprocess.run([*argv, self._path], capture_output=True, timeout=TIME_LIMIT)
        except (OSError, subprocess.TimeoutExpired):
            return []
        return done.stdout.split()

    def _ask_aeskeyfind(self, program: str) -> tuple[bool, int]:
        keys = {
            word for word in self._output(program, "-q") if re.fullmatch(b"[0-9a-f]{32,}", word)
        }
        control = self._control.hex().encode()
        return control in keys, len(keys - {control})

    def _ask_bgrep(self, program: str) -> tuple[bool, int]:
        pieces = [self._control] + [
            value[at : at + PIECE]
            for secret in self._secrets
            for value in (secret.value, secret.value[::-1])
            for at in range(0, len(value) - PIECE + 1, PIECE)
        ]
        pattern = "|".join("".join(f"\\x{byte:02x}" for byte in piece) for piece in pieces)
        offsets = {word for word in self._output(program, "-b", pattern) if word.startswith(b"0x")}
        return b"0x0" in offsets, len(offsets - {b"0x0"})
