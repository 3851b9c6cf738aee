"""Measures what a split costs: `python benchmarks/microns.py [ROUNDS]`. A missed goal gives 1.

An empty call is held against one byte there and back on each kind of socket pair, on one CPU and
between two. The TLS example is held against its plain build, and against its unsplit version.

A server has one CPU, with its micron, and the load has another. A real client costs as much as a
server, so those handshakes are counted by the server's CPU time. A recorded ClientHello costs
almost nothing to send, and keeps the server busy: those answers are counted by the clock.
"""

import os
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pudica.lab.bench.figures import Figures, interleave
from pudica.lab.bench.goals import Goal
from pudica.lab.bench.programs import cpu_seconds, running
from pudica.targets.compiler import toolchain
from pudica.targets.host.machine import this_machine

HERE = Path(__file__).resolve().parent
CPUS = sorted(os.sched_getaffinity(0))
SERVER_CPU, LOAD_CPU = CPUS[0], CPUS[-1]
PLACEMENTS = {"one CPU": (SERVER_CPU, SERVER_CPU), "two CPUs": (SERVER_CPU, LOAD_CPU)}
SOCKETS = ("stream", "datagram", "seqpacket")
COMPILERS = {"split": "pudica cc", "plain": "clang"}
SERVERS = {"split": "split/tls-server", "plain": "plain/tls-server"}
SERVERS |= {"unsplit": "plain/unsplit-server"}
KEYS = {"RSA-2048": ["rsa:2048"], "P-256": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"]}
VERSIONS = {"TLS 1.2": ssl.TLSVersion.TLSv1_2, "TLS 1.3": ssl.TLSVersion.TLSv1_3}
CALL_SECONDS, TLS_SECONDS, IN_FLIGHT = 0.02, 0.05, 4
CALL_BOUND, TLS_BOUND = 2, 0.85
HANDSHAKE_RECORD, SHORTEST_ANSWER = 22, 500  # with a certificate and a signature


class Server(NamedTuple):
    pid: int
    address: tuple[str, int]


class Turn(NamedTuple):
    """What a server did in one turn."""

    per_second: float
    per_cpu_second: float


def build(folder: Path) -> None:
    include = toolchain.source_folder() / "include"
    for name, compiler in COMPILERS.items():
        out = folder / name
        targets = [folder / each for each in SERVERS.values() if each.startswith(name)]
        make = ["make", "-s", "-C", HERE.parent / "examples/microns", f"CC={compiler}"]
        subprocess.run([*make, f"OUT={out}", *targets], check=True)
        source = ["-O2", "-isystem", include, HERE / "microns.c"]
        subprocess.run([*compiler.split(), *source, "-o", out / "microns"], check=True)


def time_work(program: Path, work: str, placement: str = "one CPU") -> float:
    arguments = map(str, (work, *PLACEMENTS[placement], CALL_SECONDS))
    return float(subprocess.check_output([program, *arguments], env={}))


def time_start(program: Path) -> float:
    started = time.perf_counter()
    subprocess.run([program], env={}, check=True)
    return 1e6 * (time.perf_counter() - started)


def measure_calls(folder: Path, rounds: int, figures: Figures) -> list[Goal]:
    programs = {name: folder / name / "microns" for name in COMPILERS}
    turns = {}
    for where in PLACEMENTS:
        turns[f"empty call, {where}"] = partial(time_work, programs["split"], "call", where)
        for kind in SOCKETS:
            turns[f"bare {kind}, {where}"] = partial(time_work, programs["plain"], kind, where)
    for name, program in programs.items():
        turns[f"getppid, {name}"] = partial(time_work, program, "getppid")
        turns[f"fork, call and wait, {name}"] = partial(time_work, program, "fork")
        turns[f"start and end, {name}"] = partial(time_start, program)
    samples = interleave(turns, rounds)
    for name, each in samples.items():
        print(f"{name:44}{statistics.median(each):10,.2f} us")
    goals = []
    for where in PLACEMENTS:
        names = [f"empty call / bare {kind}, {where}" for kind in SOCKETS]
        for name, kind in zip(names, SOCKETS, strict=True):
            calls, trips = samples[f"empty call, {where}"], samples[f"bare {kind}, {where}"]
            figures.compare(name, calls, trips, is_cost=True)
        goals.append(Goal(names, CALL_BOUND, is_cost=True))
    return goals


@contextmanager
def serving(program: Path, certificate: Path, key: Path) -> Iterator[Server]:
    argv = ["taskset", "-c", str(SERVER_CPU), program, certificate, key, "0"]
    with running(argv, program.with_suffix(".log"), {"PATH": os.defpath}) as server:

        def port() -> int:
            if not (line := server.log.read_text().strip()).isdigit():
                raise ConnectionError
            return int(line)

        server.wait_until(port)
        yield Server(server.process.pid, ("127.0.0.1", port()))


def client_of(version: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = context.maximum_version = VERSIONS[version]
    # A system may prefer a group that costs ten times as much, which would hide what a split costs.
    context.set_ecdh_curve("prime256v1")
    return context


def shake_hands(context: ssl.SSLContext, server: Server, deadline: float) -> int:
    count = 0
    while time.perf_counter() < deadline:
        with socket.create_connection(server.address) as plain, context.wrap_socket(plain) as tls:
            if not tls.recv(128).startswith(b"hello"):
                raise SystemExit("a server did not greet")
        count += 1
    return count


def client_hello(context: ssl.SSLContext) -> bytes:
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
    return outgoing.read()


def replay(hello: bytes, server: Server, deadline: float) -> int:
    waiting: deque[socket.socket] = deque()
    count = 0
    while (goes_on := time.perf_counter() < deadline) or waiting:
        while goes_on and len(waiting) < IN_FLIGHT:
            waiting.append(connection := socket.socket())
            connection.connect(server.address)
            connection.sendall(hello)
            connection.shutdown(socket.SHUT_WR)
        with waiting.popleft() as connection:
            answer = connection.recv(1 << 14, socket.MSG_WAITALL)
        if len(answer) < SHORTEST_ANSWER or answer[0] != HANDSHAKE_RECORD:
            raise SystemExit("a server did not sign")
        count += 1
    return count


def take_turn(load: Callable[[Server, float], int], server: Server) -> Turn:
    cpu, started = cpu_seconds(server.pid), time.perf_counter()
    count = load(server, started + TLS_SECONDS)
    return Turn(count / (time.perf_counter() - started), count / (cpu_seconds(server.pid) - cpu))


def measure_tls(folder: Path, kind: str, rounds: int, figures: Figures) -> list[Goal]:
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=localhost", "-newkey"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request, *KEYS[kind], *files], check=True, capture_output=True)
    loads = {}
    for version in VERSIONS:
        context = client_of(version)
        loads[version, "handshakes"] = partial(shake_hands, context)
        loads[version, "hellos"] = partial(replay, client_hello(context))
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(serving(folder / path, certificate, key))
            for name, path in SERVERS.items()
        }
        pairs = product(loads, servers)
        turns = {(a, b): partial(take_turn, loads[a], servers[b]) for a, b in pairs}
        interleave(turns, 1)  # to warm up
        samples = interleave(turns, rounds)
    goals = []
    for load in loads:
        title, rates = ", ".join((kind, *load)), {}
        for name in SERVERS:
            each = samples[load, name]
            rates[name] = [t.per_second if "hellos" in load else t.per_cpu_second for t in each]
            busy = statistics.median(turn.per_second / turn.per_cpu_second for turn in each)
            unit = "a second" if "hellos" in load else "a CPU second"
            rate = statistics.median(rates[name])
            print(f"{f'{title}, {name}':44}{rate:10,.0f} {unit}; the server was {busy:.0%} busy")
        peers = {f"{title}, split / {name}": name for name in SERVERS if name != "split"}
        for ratio, peer in peers.items():
            ours, theirs = ([t.per_cpu_second for t in samples[load, n]] for n in ("split", peer))
            figures.compare(ratio, rates["split"], rates[peer], per_cpu_second=(ours, theirs))
        goals.append(Goal([*peers], TLS_BOUND))
    return goals


def main(rounds: int) -> int:
    if len(CPUS) < 2:
        raise SystemExit("it needs two CPUs")
    figures = Figures()
    with tempfile.TemporaryDirectory() as name:
        build(folder := Path(name))
        print(f"{this_machine().cpu}; medians of {rounds} rounds")
        goals = measure_calls(folder, rounds, figures)
        os.sched_setaffinity(0, {LOAD_CPU})
        for kind in KEYS:
            goals += measure_tls(folder, kind, rounds, figures)
    standings = [goal.standing(figures.ratios) for goal in goals]
    print()
    for row in (each.row() for each in standings):
        interval = f"{row['from']:.2f} to {row['to']:.2f}" if "from" in row else ""
        verdict = f"{row['goal']}: {'met' if row['met'] == 'yes' else 'MISSED'}"
        if "hellos" in str(row["ratio"]):  # on a busy machine, the clock says little
            verdict += f" ({row['per_cpu_second']:.2f} by CPU time)"
        print(f"{row['ratio']:50}{row['median']:5.2f}  {interval:14}{verdict}")
    return int(not all(each.is_met for each in standings))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 15))
