"""HTTPS with ApacheBench: a server behind the provider, beside the same with a plain key."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.contenders import MASK_IFMA, NO_CONFIGURATION, OPENSSL, Contender, Started
from pudica.lab.bench.figures import Figures, interleave, median, spread
from pudica.lab.bench.goals import Goal
from pudica.lab.bench.libraries import Libcrypto, missing_peer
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
NGINX_GOAL, PER_CPU_SECOND = 0.8, "per CPU second"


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
    # Without the system's settings, the client offers X25519 at once.
    with running(argv, server.log.with_name("ab"), NO_CONFIGURATION) as ab:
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


def _title(server: WebServer, library: Libcrypto) -> str:
    return server.name if library.name == OPENSSL else f"{server.name} on {library.name}"


def _ratio(title: str, our: Contender, peer: str, version: str, load: str) -> str:
    return f"{title}, {our.name} / {peer}, {version}, {load}"


def https_goals(plan: BenchPlan) -> list[Goal]:
    """Return the goals of `over_https`. Each holds on every library that a server could load."""
    libraries = [each for each in plan.libraries if each.name == OPENSSL or _libssl_of(each)]
    lacks = missing_peer(libraries, plan.machine, (3, 0))
    loads = [*(f"{clients} at once" for clients in REQUESTS), PER_CPU_SECOND]
    return [
        Goal(
            [_ratio(_title(NGINX, each), our, PLAIN, version, load) for each in libraries],
            NGINX_GOAL,
            lacks=our.absence or lacks,
        )
        for our, version, load in product(plan.ours, VERSIONS, loads)
    ]


def _libssl_of(library: Libcrypto) -> Path | None:
    """Return the libssl beside it, if the two can stand in for the OpenSSL 3 of a server."""
    libssl = library.file.with_name("libssl.so.3")
    return libssl if library.release[:1] == (3,) and libssl.exists() else None


def _loading(library: Libcrypto, folder: Path) -> dict[str, str]:
    """Return the variables that make a server load the library, and nothing else that is by it."""
    if library.name == OPENSSL:
        return {}
    if not (libssl := _libssl_of(library)):
        raise MissingPackageError(
            f"the web servers need a libssl.so.3, and {library.name} has none"
        )
    if not (links := folder / library.name).exists():
        links.mkdir()
        (links / libssl.name).symlink_to(libssl)
        (links / "libcrypto.so.3").symlink_to(library.file)
    return {"LD_LIBRARY_PATH": str(links)}


def _runs_on(server: BackgroundProgram, library: Libcrypto) -> str:
    """Return the version of the library if the server has loaded it, as a named one must be."""
    maps = Path(f"/proc/{server.process.pid}/maps").read_text(errors="surrogateescape")
    if f" {library.file}\n" in maps:
        return library.version
    if library.name != OPENSSL:
        raise MissingPackageError(f"{server.name} does not load {library.file}")
    return "a TLS library of its own"


def _race(
    plan: BenchPlan,
    server: WebServer,
    library: Libcrypto,
    certificate: Path,
    keys: Mapping[str, _Key],
    figures: Figures,
) -> list[Row]:
    """Time a server on one library with each key. Add the ratios to `figures`, and return rows."""
    loads, title = list(product(VERSIONS, REQUESTS)), _title(server, library)
    loading = _loading(library, plan.folder)
    turns: dict[tuple[str, int, str], Callable[[], _HttpsTurn]] = {}
    with ExitStack() as stack:
        for name, key in keys.items():
            environment = {**key.environment, **loading}
            program, port = stack.enter_context(
                server.start(certificate, key.file, environment, plan.cpus)
            )
            # Every worker sets itself up at its first handshake.
            _take_turn(program, port, key, *loads[-1])
            figures.arithmetic.add((title, _runs_on(program, library)))
            for load in loads:
                turns[*load, name] = partial(_take_turn, program, port, key, *load)
        # Those that are compared take their turns next to each other.
        samples = interleave(dict(sorted(turns.items())), plan.rounds)
    figures.operations += plan.rounds * sum(REQUESTS[clients] for _, clients, _ in turns)

    rows: list[Row] = []
    plain = [name for name, key in keys.items() if not key.service]
    for version, clients in loads:
        of = {
            n: samples.get((version, clients, n), [])
            for n in [*(o.name for o in plan.ours_and_micron), *plain]
        }
        head: Row = {"server": title, "protocol": version, "clients": clients}
        rows += [{**head, "key": name, **_cells(each)} for name, each in of.items()]
        for our, peer in product(plan.ours_and_micron, plain):
            named = partial(_ratio, title, our, peer, version)
            sides = of[our.name], of[peer]
            rates = [[turn.rate for turn in side] for side in sides]
            figures.compare(named(f"{clients} at once"), rates[0], rates[1])
            # Where the client is the limit, the rates would flatter the slower server.
            if clients == max(REQUESTS):
                yields = [[1 / turn.cpu_us for turn in side] for side in sides]
                figures.compare(named(PER_CPU_SECOND), yields[0], yields[1])
    return rows


def over_https(plan: BenchPlan) -> Figures:
    """Time nginx and Apache on each library, with a plain key and with each of our services."""
    find_program("ab", "apache2-utils")
    provider = {"OPENSSL_CONF": str(install_provider(plan.folder, plan.progress))}
    files = Placeholders(plan.folder, ["{rsa}", "{cert}"])
    private = files.keys["{rsa}"].private[0]
    assert isinstance(private, RSAPrivateKey)
    lab_keys, plain = LabKeys.of({"web": private}), Path(files.fill("{rsa}"))
    keys = {PLAIN: _Key(plain, NO_CONFIGURATION)}
    if plan.machine.ifma:
        keys[PLAIN_WITHOUT_IFMA] = _Key(plain, NO_CONFIGURATION | MASK_IFMA)

    figures, rows, missing = Figures(), [], set()
    with ExitStack() as stack:
        for our in (each for each in plan.ours_and_micron if not each.lacks):
            allow = [f"--allow-user={WORKER_USER}"]
            service = stack.enter_context(our.start(lab_keys, plan.cpus, flags=allow))
            figures.arithmetic.add((our.name, service.arithmetic))
            keys[our.name] = key = _Key(plan.folder / f"{our.name}.pem", provider, service)
            key.file.write_bytes(key_reference(lab_keys.file.keys[0], service.socket))
        for server, library in product((NGINX, APACHE), plan.libraries):
            try:
                rows += _race(plan, server, library, Path(files.fill("{cert}")), keys, figures)
            except MissingPackageError as error:
                missing.add(f"Not measured, as {error}.")
                rows.append({"server": _title(server, library), **_cells([])})
    if not figures.operations:
        raise MissingPackageError("there is no web server: install nginx or apache2-bin")
    note = (
        "A full handshake with RSA-2048 and X25519, and a 4 KB page for each request, on loopback. "
        "ApacheBench shares the CPUs and may be the limit; the CPU time is that of server and "
        "service alone. The Mimosa paper's figures, for Apache over Ethernet (section V-B): "
        "Mimosa lost 17.6% of its local rate, its twin 13.5% and PolarSSL 6.5%; Mimosa's 95th "
        "percentile was about 1.6 times PolarSSL's."
    )
    note = " ".join([note, *sorted(missing)])
    figures.tables.append(Table("https", "HTTPS requests", rows, note))
    return figures
