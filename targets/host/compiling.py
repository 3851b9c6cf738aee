"""Builds, into the cache folder, what needs headers that the wheel must do without."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pudica.targets.host.cache import Progress, ensure, entry, run_step
from pudica.validators.common.native import native_file
from pudica.validators.errors import PudicaError

FLAGS = ["-O2", "-g", "-D_GNU_SOURCE", "-fstack-protector-strong", "-Wl,-z,now,-z,relro"]


class MissingPackageError(PudicaError):
    """The C compiler, or a library's headers, are not installed."""


def shipped_sources() -> Path:
    """Return the folder of C sources that the wheel ships."""
    return native_file("source/Kbuild").parent


def _version_in(header: str, package: str) -> bytes:
    """Return the header's macros, so that a new version of the library gets a new build."""
    if not shutil.which("cc"):
        raise MissingPackageError("there is no C compiler: install gcc")
    text = f"#include <{header}>\n".encode()
    macros = subprocess.run(["cc", "-E", "-dM", "-"], input=text, capture_output=True)
    if macros.returncode:
        raise MissingPackageError(f"there is no {header}: install {package}")
    return macros.stdout


def compile_cached(
    name: str,
    files: Sequence[Path],
    flags: Sequence[str],
    needs: tuple[str, str],
    progress: Progress,
) -> Path:
    """Compile and link the files unless the result is cached, and return its path.

    `needs` is a header with the library's version, and the Debian package that has it.
    """
    inputs = [_version_in(*needs), " ".join([*FLAGS, *flags]).encode()]
    inputs += [path.read_bytes() for path in (*files, *sorted(shipped_sources().rglob("*.h")))]

    def build(out: Path) -> None:
        run_step(f"building {name}", ["cc", *FLAGS, "-o", name, *files, *flags], out, progress)

    return ensure(entry(Path(name).stem, inputs), build, progress) / name
