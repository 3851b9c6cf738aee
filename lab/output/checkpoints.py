"""Keeps the files of a report true at every moment: no pass is there until the run has passed."""

import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from pudica.lab.output.provenance import now, stamped
from pudica.lab.verdicts.rule import inconclusive
from pudica.lab.verdicts.run import cut_off
from pudica.reports.folder import FILES, JSON, make_folder, render, write_report
from pudica.reports.report import Report
from pudica.targets.host.identity import machine_identity
from pudica.validators.common.files import DiskFullError, write_atomically
from pudica.validators.errors import InputError, PudicaError

RESERVE = 8 << 20  # of the disk, for the last report
UNDER_WAY = "the run is still going, or was killed"
NOT_BEGUN = "the command was refused, or ended before its first case"


class Checkpoints:
    """Saves one run's report into a folder: at its start, as cases finish, and at its end.

    Without a folder it saves nothing, but still stamps the report and keeps the latest.
    """

    def __init__(self, folder: Path | None, argv: Sequence[str]) -> None:
        self._folder, self._argv, self._started = folder, argv, now()
        self._latest = Report("", *inconclusive(""), {}, [])
        self._earlier: dict[Path, bytes | None] = {}
        self._reserve = ExitStack()
        self._due = 0.0  # the next checkpoint

    def begin(self, command: str) -> None:
        """Save a report that is no pass, and hold back some of the disk for the last one.

        It replaces the report of an earlier run, which must not be taken for this one's.
        """
        self._latest = Report(command, *inconclusive(""), dict(machine_identity()), [])
        if self._folder is None:
            return
        make_folder(self._folder)
        for path in (self._folder / name for name in FILES):
            self._earlier[path] = path.read_bytes() if path.is_file() else None
        try:
            write_report(self._stamped(cut_off(self._latest, UNDER_WAY)), self._folder)
        except DiskFullError as error:
            # The command was sound, so this is a run that was cut off, and no earlier pass stays.
            for path in self._earlier:
                path.unlink(missing_ok=True)
            raise PudicaError(str(error)) from None
        with suppress(OSError):
            file = self._reserve.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
            disk = os.fstatvfs(file.fileno())
            os.posix_fallocate(file.fileno(), 0, min(RESERVE, disk.f_bavail * disk.f_frsize // 2))

    def checkpoint(self, report: Report) -> None:
        """Keep the report so far, and save it unless saving would take over a tenth of the time."""
        self._latest = report
        if self._folder and report.cases and (started := time.monotonic()) >= self._due:
            with suppress(InputError):
                write_report(self._stamped(cut_off(report, UNDER_WAY)), self._folder)
            self._due = started + 10 * (time.monotonic() - started)

    def finish(self, report: Report) -> Report:
        """Save the final report, and return it as saved: no pass, if some file could not be."""
        self._reserve.close()
        self._latest, report = report, self._stamped(report)
        try:
            if self._folder:
                write_report(report, self._folder)
        except InputError as error:
            return self.abandon(str(error))
        return report

    def abandon(self, cause: str, bad_input: bool = False) -> Report:
        """Save the latest report as cut off by `cause`, and return it.

        After `bad_input` with no finished case, the folder gets its earlier files back instead.
        """
        self._reserve.close()
        report = self._stamped(cut_off(self._latest, cause))
        if bad_input and not report.cases:
            self._put_back()
        elif self._folder:
            _salvage(report, self._folder)
        return report

    def _put_back(self) -> None:
        """Restore the earlier files: a command that was refused has not run, and loses nothing.

        A pass is not among them: `withdraw_pass` has replaced it.
        """
        for path, data in self._earlier.items():
            with suppress(OSError, InputError):
                if data is not None:
                    write_atomically(path, data)
                elif path.is_file():
                    path.unlink()

    def _stamped(self, report: Report) -> Report:
        return stamped(report, self._started, self._argv)


def withdraw_pass(folder: Path, command: str) -> None:
    """Replace a pass in the folder, which a refused command would leave to be taken for its own."""
    import msgspec  # slow to load, and only a command with --out comes here

    class Head(msgspec.Struct):
        verdict: str

    try:
        is_pass = msgspec.json.decode((folder / JSON).read_bytes(), type=Head).verdict == "pass"
    except (OSError, msgspec.MsgspecError):
        # The others are made from the JSON, and say nothing true without it.
        is_pass = any(_is_ours(folder / name) for name in FILES)
    if is_pass:
        blank = Report(command, *inconclusive(""), dict(machine_identity()), [])
        _salvage(stamped(cut_off(blank, NOT_BEGUN), now()), folder)


def _is_ours(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and b"pudica" in path.read_bytes().lower()
    return False


def _salvage(report: Report, folder: Path) -> None:
    """Write as many of the report's files as fit, the JSON first.

    The others make room for the JSON, from which they can be made again.
    """
    others = [name for name in FILES if name != JSON]
    for name in others:
        with suppress(OSError):
            (folder / name).unlink()
    for name in (JSON, *others):
        try:
            write_atomically(folder / name, render(report, name))
        except InputError:
            if name == JSON and not report.cases:  # what is there may be a pass
                with suppress(OSError):
                    (folder / name).unlink()
