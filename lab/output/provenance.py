"""When a report was made, with which tools, and how to make it again."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

from pudica.lab.output.command_line import without_secrets
from pudica.reports.report import Report
from pudica.reports.stacks import source_root
from pudica.targets.host.evidence import Evidence
from pudica.validators.common.extensions import extension_versions

_SEED_OPTIONS = {"run": "--seed", "profile": "--seed", "pytest": "--pudica-seed"}


def now() -> str:
    """Return the time in UTC, in ISO 8601."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def _repeat(report: Report, argv: Sequence[str]) -> list[str]:
    command = argv[0] if argv[0] == "pytest" else "".join(argv[1:2])
    if command in ("check", "scan"):
        return [*argv[:2], *without_secrets(command, argv[2:])]
    option = _SEED_OPTIONS.get(command)
    given = any(word.partition("=")[0] == option for word in argv)
    if option and report.seed is not None and not given:
        return [*argv, f"{option}={report.seed}"]
    return list(argv)


@cache
def _program_version(*argv: str) -> str:
    import subprocess

    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(argv, input="", capture_output=True, text=True, timeout=10)
        return done.stdout.partition("\n")[0] or "unknown"
    return "unknown"


@cache
def _libcrypto_version() -> str:
    """Return the version of the system's libcrypto, which the services load.

    The cryptography package has its own.
    """
    import ctypes

    with suppress(OSError):
        function = ctypes.CDLL("libcrypto.so.3").OpenSSL_version
        function.restype = ctypes.c_char_p
        return str(function(0).decode())
    return "unknown"


def _versions(report: Report) -> dict[str, str]:
    packages = ["pudica", "cryptography"]
    if any(case.evidence is Evidence.MODEL for case in report.cases):
        packages += ["unicorn", "iced-x86"]
    versions = {name: version(name) for name in packages} | {"python": sys.version.split()[0]}
    if not report.is_search:
        versions["libcrypto"] = _libcrypto_version()
    if any("kvm" in case.details for case in report.cases):
        from pudica.targets.guest.image import QEMU

        versions["qemu"] = _program_version(QEMU, "--version")
    return versions | extension_versions()


def stamped(report: Report, started: str, argv: Sequence[str] = ()) -> Report:
    """Return the report with its start, the tools' versions, and the command that repeats it."""
    repeat = _repeat(report, argv) if argv else []
    versions = _versions(report) | report.versions
    names_files = any(finding.own_frame for case in report.cases for finding in case.findings)
    root = source_root() if names_files else ""
    return replace(report, started=started, repeat=repeat, versions=versions, source_root=root)
