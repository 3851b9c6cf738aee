"""Times `pudica scan` beside a plain read: python benchmarks/scan.py [MIB] [--rounds N] [--goals]

Each figure is the median CPU time (user and system) of the whole command, over interleaved runs,
with the file in the page cache. The plain read is the fastest of several. --goals times only noise
and RSA keys. Without it, bgrep and aeskeyfind are peers too; aeskeyfind is slow, so it gets 64 MiB
and is scaled up. The goals are for 1 GiB: in less, start-up counts for more.
"""

import argparse
import base64
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

MIB, AESKEYFIND_MIB = 1 << 20, 64
SCAN = [sys.executable, "-P", "-m", "pudica.lab", "scan"]
GOAL_TO_READ, GOALS_TO_ONE_KEY, GOAL_MIB = 5, {30: 6, 100: 15}, 256
ONE_KEY = "1 RSA key"
INCONCLUSIVE = ("zeros", "hex text")  # they are searched to the end, but are no dumps

Command = list[str | Path]


class Cost(NamedTuple):
    cpu: float
    wall: float
    peak_mib: float


def measure(argv: Command, status_wanted: int) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != status_wanted:
        sys.exit(f"{argv[0]} ... {argv[-1]} ended with status {process.returncode}")
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(cpu, time.perf_counter() - started, usage.ru_maxrss / 1024)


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


def make_dumps(folder: Path, size: int, only_noise: bool) -> dict[str, Path]:
    pieces = {"noise": lambda: os.urandom(MIB)}
    if not only_noise:
        core = real_core(folder)
        text = b"".join(path.read_bytes() for path in Path(os.__file__).parent.glob("*.py"))
        pieces |= {
            "zeros": lambda: bytes(MIB),
            "text": lambda: text,
            "hex text": lambda: os.urandom(MIB).hex().encode(),
            "cores": lambda: core,
        }
    return {name: fill(folder / name, size, piece) for name, piece in pieces.items()}


def private_key(algorithm: str, *options: str) -> bytes:
    argv = ["openssl", "genpkey", "-algorithm", algorithm, *options]
    return subprocess.run(argv, check=True, capture_output=True).stdout


KINDS: dict[str, Callable[[], bytes]] = {
    "RSA": lambda: private_key("RSA", "-pkeyopt", "rsa_keygen_bits:2048"),
    "EC": lambda: private_key("EC", "-pkeyopt", "ec_paramgen_curve:P-256"),
    "Ed25519": lambda: private_key("ED25519"),
    "AES": lambda: b"\x80" + os.urandom(31),  # never taken for text, or for another format
    "HMAC": lambda: os.urandom(64).hex().encode(),
    "token": lambda: b"tok_" + base64.b32encode(os.urandom(25)),
}


def make_key_sets(folder: Path, only_rsa: bool) -> dict[str, Command]:
    """The options for each set of keys. A mixed set takes the KINDS in turn."""
    sets = {}
    for title, kinds in {"RSA": ["RSA"], "mixed": [] if only_rsa else [*KINDS]}.items():
        options: Command = []
        for count in range(1, max(GOALS_TO_ONE_KEY) + 1) if kinds else ():
            path = folder / f"{title}-{count}.key"
            path.write_bytes(KINDS[kinds[count % len(kinds)]]())
            options = [*options, "--key", path]
            if count in GOALS_TO_ONE_KEY:
                sets[f"{count} {title} keys"] = options
    return {ONE_KEY: ["--key", folder / "RSA-1.key"], **sets}


def plain_reads(path: Path) -> dict[str, Command]:
    sizes = ("32k", "128k", "1M")
    reads: dict[str, Command] = {f"dd {n}": ["dd", f"if={path}", f"bs={n}"] for n in sizes}
    return {"cat": ["cat", path], **reads}


def print_goal(what: str, value: float, most: float, unit: str) -> None:
    print(f"{what:44}{value:7.1f}{unit}, at most {most}: {'met' if value <= most else 'MISSED'}")


def main(folder: Path, size: int, rounds: int, only_goals: bool) -> None:
    for tool in ("openssl", *(() if only_goals else ("bgrep", "aeskeyfind", "gcore"))):
        if not shutil.which(tool):
            sys.exit(f"{tool} is not on the PATH")
    dumps, searches = make_dumps(folder, size, only_goals), make_key_sets(folder, only_goals)
    reads = plain_reads(dumps["noise"])
    commands = {("noise", name): (argv, 0) for name, argv in reads.items()}
    if not only_goals:
        small = fill(folder / "small", AESKEYFIND_MIB, lambda: os.urandom(MIB))
        pattern = "".join(f"\\x{byte:02x}" for byte in os.urandom(16))
        commands["noise", "bgrep, one pattern"] = ["bgrep", pattern, dumps["noise"]], 1
        commands["noise", "aeskeyfind"] = ["aeskeyfind", "-q", small], 0
        searches["--find-aes"] = ["--find-aes"]
    for data, path in dumps.items():
        for name, options in searches.items():
            commands[data, name] = [*SCAN, *options, path], 3 if data in INCONCLUSIVE else 0

    os.sync()  # or the reads would compete with the writing back
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    measure(*commands["noise", ONE_KEY])  # so that its byte code is cached, as pip leaves it
    runs = [{row: measure(*command) for row, command in commands.items()} for _ in range(rounds)]
    costs = {
        row: Cost(*map(statistics.median, zip(*(run[row] for run in runs), strict=True)))
        for row in commands
    }
    read = min(costs["noise", name].cpu for name in reads)
    print(f"{f'{size} MiB':30}  CPU s  wall s  peak MiB  to a read  to one key")
    for (data, name), (cpu, wall, peak) in costs.items():
        scale = size / AESKEYFIND_MIB if name == "aeskeyfind" else 1
        figures = f"{cpu * scale:7.2f} {wall * scale:7.2f} {peak:9.0f} {cpu * scale / read:10.1f}"
        to_one = f"{cpu / costs[data, ONE_KEY].cpu:12.1f}" if name.endswith("keys") else ""
        print(f"{data:10}{name:20}{figures}{to_one}")

    print()
    one = costs["noise", ONE_KEY].cpu
    print_goal(f"{ONE_KEY} in noise, to a plain read", one / read, GOAL_TO_READ, "x")
    for name in (name for name in searches if name.endswith("keys")):
        goal = GOALS_TO_ONE_KEY[int(name.split()[0])]
        print_goal(f"{name} in noise, to one", costs["noise", name].cpu / one, goal, "x")
        peak = max(run[data, name].peak_mib for run in runs for data in dumps)
        print_goal(f"{name}, highest peak", peak, GOAL_MIB, " MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mib", type=int, nargs="?", default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--goals", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="pudica-") as temporary:
        main(Path(temporary), given.mib, given.rounds, given.goals)
