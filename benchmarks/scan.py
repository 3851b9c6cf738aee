"""Times `pudica scan` beside bgrep and aeskeyfind: python benchmarks/scan.py [MIB]

Each figure is the median CPU time (user and system) of the whole command, over interleaved runs,
with the file in the page cache. aeskeyfind is slow, so it gets 64 MiB and is scaled up.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MIB, ROUNDS, AESKEYFIND_MIB = 1 << 20, 5, 64
SCAN = [sys.executable, "-P", "-m", "pudica.lab", "scan"]


def measure(argv: list[str | Path]) -> tuple[float, float, float]:
    """CPU seconds, wall seconds and peak resident MiB."""
    started = time.perf_counter()
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1, 3):  # a file of zeros is searched, and inconclusive
        sys.exit(f"{argv} ended with status {process.returncode}")
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1024


def fill(path: Path, mebibytes: int, piece: Callable[[], bytes]) -> Path:
    with path.open("wb") as file:
        while (room := mebibytes * MIB - file.tell()) > 0:
            file.write(piece()[:room])
    return path


def real_core(folder: Path) -> bytes:
    """Of a Python process that has imported a good deal."""
    code = "import asyncio, ssl, unittest, sys; print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env={}, **pipes) as process:
        process.stdout.readline()
        subprocess.run(["gcore", "-o", folder / "core", str(process.pid)], capture_output=True)
    # Without its header, as its copies in a row are no longer one core.
    return (folder / f"core.{process.pid}").read_bytes()[4096:]


def main(folder: Path, size: int) -> None:
    for tool in ("bgrep", "aeskeyfind", "gcore", "openssl"):
        if not shutil.which(tool):
            sys.exit(f"{tool} is not on the PATH")
    key = folder / "key"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    core, text = (
        real_core(folder),
        b"".join(p.read_bytes() for p in Path(os.__file__).parent.glob("*.py")),
    )
    files = {
        "noise": fill(folder / "noise", size, lambda: os.urandom(MIB)),
        "zeros": fill(folder / "zeros", size, lambda: bytes(MIB)),
        "text": fill(folder / "text", size, lambda: text),
        "hex text": fill(folder / "hex", size, lambda: os.urandom(MIB).hex().encode()),
        "cores": fill(folder / "cores", size, lambda: core),
    }
    small = fill(folder / "small", AESKEYFIND_MIB, lambda: os.urandom(MIB))
    pattern = "".join(f"\\x{byte:02x}" for byte in os.urandom(16))
    commands = {"bgrep, one pattern, noise": ["bgrep", pattern, files["noise"]]}
    commands |= {f"--key, {name}": [*SCAN, "--key", key, path] for name, path in files.items()}
    commands |= {"aeskeyfind, noise": ["aeskeyfind", "-q", small]}
    commands |= {f"--find-aes, {name}": [*SCAN, "--find-aes", path] for name, path in files.items()}

    runs = [{name: measure(argv) for name, argv in commands.items()} for _ in range(ROUNDS)]
    peer = 0.0
    print(f"{size} MiB{'':24}CPU s  wall s  peak MiB  speed against the peer above")
    for name in commands:
        cpu, wall, peak = map(statistics.median, zip(*(run[name] for run in runs), strict=True))
        scale = size / AESKEYFIND_MIB if name.startswith("aeskeyfind") else 1
        peer = peer if name.startswith("--") else cpu * scale
        ratio = peer / (cpu * scale)
        print(f"{name:30}{cpu * scale:7.2f} {wall * scale:7.2f} {peak:9.0f}  {ratio:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="pudica-") as temporary:
        main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 1024)
