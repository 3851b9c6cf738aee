"""All that a guest boots from, built on demand."""

import json
import shutil
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pudica.targets.guest import initramfs
from pudica.targets.guest.initramfs import Files
from pudica.targets.guest.kernel import build_kernel, kernel_folder, source_archive
from pudica.targets.host.cache import Progress, ensure, entry
from pudica.validators.common.native import native_file
from pudica.validators.dumps import btf
from pudica.validators.errors import PudicaError

QEMU = "qemu-system-x86_64"
# Program: Debian package.
_TO_RUN = {QEMU: "qemu-system-x86", "busybox": "busybox", "make": "make", "gcc": "gcc"}
_TO_BUILD = {"flex": "flex", "bison": "bison", "bc": "bc", "lz4": "lz4", "pahole": "dwarves"}


@dataclass(frozen=True)
class GuestImage:
    """A built kernel, and the initramfs that every guest starts from."""

    kernel: Path  # the folder, which also serves as the headers for modules
    initramfs: Path
    files: Files = field(compare=False, repr=False)  # that it holds

    @property
    def boot_image(self) -> Path:
        """The path of the kernel's bzImage."""
        return self.kernel / "arch/x86/boot/bzImage"

    @property
    def symbol_table(self) -> Path:
        """The path of the kernel's symbol table for volatility3, which is made on first use."""
        sources = [self.kernel.name.encode(), Path(btf.__file__).read_bytes()]

        def write(out: Path) -> None:
            table = btf.symbol_table((self.kernel / "types.btf").read_bytes(), self.symbols())
            (out / "linux.json").write_text(json.dumps(table))

        return ensure(entry("symbols", sources), write, lambda _: None) / "linux.json"

    def symbols(self) -> dict[str, int]:
        """Return the addresses of the kernel's symbols, by name."""
        return _read_symbols(self.kernel / "System.map")


@cache
def _read_symbols(system_map: Path) -> dict[str, int]:
    rows = (line.split() for line in system_map.read_text().splitlines())
    return {name: int(address, 16) for address, _, name in rows}


def guest_lacks() -> str:
    """Return what has to be installed to build and run a guest, or nothing."""
    archive = source_archive()
    is_built = archive is not None and kernel_folder(archive).exists()
    programs = _TO_RUN | ({} if is_built else _TO_BUILD)
    missing = [package for program, package in programs.items() if not shutil.which(program)]
    if archive is None:
        missing.append("linux-source")
    if not is_built and not Path("/usr/include/gelf.h").exists():
        missing.append("libelf-dev")
    if not missing:
        return ""
    return f"this machine lacks the guest's tools: apt-get install {' '.join(missing)}"


def build_image(progress: Progress) -> GuestImage:
    """Build the kernel and the initramfs unless they are cached, and return them."""
    archive, busybox = source_archive(), shutil.which("busybox")
    if (lacking := guest_lacks()) or not archive or not busybox:
        raise PudicaError(lacking)
    kernel = build_kernel(archive, progress)
    if not _image(kernel, Path(busybox)).initramfs.exists():  # the cache was emptied
        _image.cache_clear()
    return _image(kernel, Path(busybox))


@cache
def _image(kernel: Path, busybox: Path) -> GuestImage:
    tools = {"/bin/busybox": busybox, "/bin/agent": native_file("guest-agent")}
    capture = initramfs.with_libraries(tools) | {"/init": initramfs.CAPTURE_INIT.encode()}
    files = initramfs.with_libraries(tools | {"/bin/unlock": native_file("pudica-unlock")})
    files["/init"] = initramfs.INIT.encode()
    files["/capture/kernel"] = (kernel / "arch/x86/boot/bzImage").read_bytes()
    files["/capture/initramfs"] = initramfs.archive(capture)
    packed = initramfs.archive(files)

    def save(out: Path) -> None:
        (out / "initramfs").write_bytes(packed)

    folder = ensure(entry("initramfs", [packed]), save, lambda _: None)
    return GuestImage(kernel, folder / "initramfs", files)
