"""HTTPS with ApacheBench: a server behind the provider, beside the same with a plain key."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.contenders import MASK_IFMA, Started
from pudica.lab.bench.figures import Figures, interleave, median, spread
from pudica.lab.bench.plan import BenchPlan
from pudica.lab.bench.programs import BackgroundProgram, cpu_seconds, find_program, running
from pudica.lab.bench.web_servers import APACHE, NGINX, PAGE, WORKER_USER, WebServer
from pudica.lab.check.canaries import Placeholders
from pudica.targets.host.compiling import MissingPackageError
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.keys.provider import install_provider, key_reference
from pudica.targets.protocol.client import Client
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import PudicaError

PLAIN, PLAIN_WITHOUT_IFMA = "plain", "plain-noifma"
VERSIONS = ("TLS1.2", "TLS1.3")
REQUESTS = {1: 100, 32: 320}  # in one round, by the number of clients
STOCK_SETTINGS = {"OPENSSL_CONF": os.devnull}  # so that the client offers X25519 at once
GOALS = {NGINX.name: 0.8}


@dataclass(frozen=True)
class _Key:
    """A key, as a web server is given it."""

    file: Path
    environment: Mapping[str, str]
    service: Started | None = None


@dataclass(frozen=True)
class _HttpsTurn:
    rate: float
    slow_ms: float  # the 95th percentile
    cpu_us: float  # of server and service, for each request


def _operations(service: Started | None) -> int:
    if service is None:
        return 0
    with Client(service.socket) as client:
        return client.statistics().operations


def _take_turn(
    server: BackgroundProgram, port: int, key: _Key, version: str, clients: int
) -> _HttpsTurn:
    count, percentiles = REQUESTS[clients], server.log.with_name("percentiles")
    argv = [find_program("ab", "apache2-utils"), "-q", f"-n{count}", f"-c{clients}", f"-f{version}"]
    argv += ["-e", str(percentiles), f"https://127.0.0.1:{port}/page"]
    pids = [server.process.pid, *([key.service.pid] if key.service else [])]
    operations, cpu = _operations(key.service), sum(map(cpu_seconds, pids))
    with running(argv, server.log.with_name("ab"), STOCK_SETTINGS) as ab:
        said = dict(re.findall(r"^(.+?): +([^ ,\n]+)", ab.output(), re.M))
    cpu = sum(map(cpu_seconds, pids)) - cpu

    # ApacheBench counts a refused handshake, and an error page, as a complete request.
    pages = int(said.get("HTML transferred", 0)) // len(PAGE)
    if pages < count or said["Failed requests"] != "0" or "Non-2xx responses" in said:
        raise WrongResultError(str(server.failure(f"served {pages} of {count} pages")))
    if said.get("SSL/TLS Protocol") != version.replace("TLS", "TLSv"):
        raise PudicaError(f"ApacheBench did not use {version}")
    if key.service and _operations(key.service) - operations < count:
        raise PudicaError("some handshakes did not reach the service")
    slow = dict(line.split(",") for line in percentiles.read_text().splitlines())["95"]
    return _HttpsTurn(float(said["Requests per second"]), float(slow), 1e6 * cpu / count)


def _cells(turns: list[_HttpsTurn]) -> Row:
    if not (rates := [turn.rate for turn in turns]):
        return {"per_second": None}
    return {
        "per_second": median(rates),
        "spread": spread(rates),
        "p95_ms": median([turn.slow_ms for turn in turns], 2),
        "cpu_us_each": median([turn.cpu_us for turn in turns]),
    }


def _race(
    plan: BenchPlan,
    server: WebServer,
    certificate: Path,
    keys: Mapping[str, _Key],
    figures: Figures,
) -> list[Row]:
    """Time one server with each key, add the ratios to `figures`, and return the table's rows."""
    loads = list(product(VERSIONS, REQUESTS))
    turns: dict[tuple[str, int, str], Callable[[], _HttpsTurn]] = {}
    with ExitStack() as stack:
        started = {
            name: stack.enter_context(server.start(certificate, k.file, k.environment, plan.cpus))
            for name, k in keys.items()
        }
        for (version, clients), (name, key) in product(loads, keys.items()):
            turns[version, clients, name] = partial(
                _take_turn, *started[name], key, version, clients
            )
        for name in keys:  # every worker sets itself up at its first handshake
            turns[*loads[-1], name]()
        samples = interleave(turns, plan.rounds)
    figures.operations += plan.rounds * sum(REQUESTS[clients] for _, clients, _ in turns)

    rows: list[Row] = []
    plain = [name for name, key in keys.items() if not key.service]
    for version, clients in loads:
        of = {
            n: samples.get((version, clients, n), [])
            for n in [*(o.name for o in plan.ours_and_micron), *plain]
        }
        head: Row = {"server": server.name, "protocol": version, "clients": clients}
        rows += [{**head, "key": name, **_cells(each)} for name, each in of.items()]
        for our, peer in product(plan.ours_and_micron, plain):
            name = f"{server.name}, {our.name} / {peer}, {version}"
            goal = GOALS.get(server.name) if our in plan.ours and peer == plain[-1] else None
            sides = of[our.name], of[peer]
            rates = [[turn.rate for turn in side] for side in sides]
            figures.compare(f"{name}, {clients} at once", rates[0], rates[1], goal)
            # Where the client is the limit, the rates would flatter the slower server.
            if clients == max(REQUESTS):
                yields = [[1 / turn.cpu_us for turn in side] for side in sides]
                figures.compare(f"{name}, per CPU second", yields[0], yields[1], goal)
    return rows


def over_https(plan: BenchPlan) -> Figures:
    """Time nginx and Apache with a plain key, and with the key in each of our services."""
    find_program("ab", "apache2-utils")
    provider = {"OPENSSL_CONF": str(install_provider(plan.folder, plan.progress))}
    files = Placeholders(plan.folder, ["{rsa}", "{cert}"])
    private = files.keys["{rsa}"].private[0]
    assert isinstance(private, RSAPrivateKey)
    lab_keys, plain = LabKeys.of({"web": private}), Path(files.fill("{rsa}"))
    keys = {PLAIN: _Key(plain, {})} | (
        {PLAIN_WITHOUT_IFMA: _Key(plain, MASK_IFMA)} if plan.ifma else {}
    )

    figures, rows, missing = Figures(), [], []
    with ExitStack() as stack:
        for our in (each for each in plan.ours_and_micron if not each.lacks):
            allow = [f"--allow-user={WORKER_USER}"]
            service = stack.enter_context(our.start(lab_keys, plan.cpus, flags=allow))
            keys[our.name] = key = _Key(plan.folder / f"{our.name}.pem", provider, service)
            key.file.write_bytes(key_reference(lab_keys.file.keys[0], service.socket))
        for server in (NGINX, APACHE):
            try:
                rows += _race(plan, server, Path(files.fill("{cert}")), keys, figures)
            except MissingPackageError as error:
                missing.append(f"Not measured, as {error}.")
                rows.append({"server": server.name, **_cells([])})
    if not figures.operations:
        raise MissingPackageError("there is no web server: install nginx or apache2-bin")
    note = (
        "A full handshake with RSA-2048 and X25519, and a 4 KB page for each request, on loopback. "
        "ApacheBench shares the CPUs and may be the limit; the CPU time is that of server and "
        "service alone. The Mimosa paper's figures, for Apache over Ethernet (section V-B): "
        "Mimosa lost 17.6% of its local rate, its twin 13.5% and PolarSSL 6.5%; Mimosa's 95th "
        "percentile was about 1.6 times PolarSSL's."
    )
    figures.tables.append(Table("https", "HTTPS requests", rows, " ".join([note, *missing])))
    return figures
