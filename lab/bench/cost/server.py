"""A redis-server of our own, which keeps nothing on disk and is always stopped."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from pudica.lab.bench.cost.launcher import Workload
from pudica.lab.bench.cost.stage import PATIENCE_SECONDS, BenchSide, Stage, connect
from pudica.lab.bench.programs import find_program

GREETING_SECONDS = 2
LONGEST_ANSWER = 1 << 16


def find_redis() -> str:
    """Return the path of redis-server, or raise an error that names its package."""
    return find_program("redis-server", "redis-server")


def _packed(*words: str) -> bytes:
    parts = [word.encode() for word in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(p), p) for p in parts)


@dataclass(frozen=True)
class Server:
    """A running server. This class sets it up; all load comes from the generator."""

    workload: Workload
    address: str
    password: str = field(repr=False)  # only on loopback, where any user could connect

    def exchange(self, seconds: float, *words: str) -> str:
        """Return the answer to a command that gives one string, or raise OSError."""
        with connect(self.address, seconds) as link, link.makefile("rb") as stream:
            for command in [("AUTH", self.password), words] if self.password else [words]:
                link.sendall(_packed(*command))
                line = stream.readline(LONGEST_ANSWER).strip()
                if line[:1] == b"$" and line[1:].isdigit():
                    line = b"+" + stream.read(min(int(line[1:]), LONGEST_ANSWER))
                if line[:1] != b"+":
                    raise ConnectionError(line[:200].decode(errors="replace") or "no answer")
        return line[1:].decode(errors="replace")

    def ask(self, *words: str) -> str:
        """Return the answer to a command, or raise an error that names the launcher."""
        try:
            return self.exchange(PATIENCE_SECONDS, *words)
        except OSError as error:
            self.workload.listen(1)
            raise self.workload.failure(f"did not take {words[0]} ({error})") from None

    @property
    def version(self) -> str:
        return self.ask("INFO", "server").partition("redis_version:")[2].partition("\r")[0]


@contextmanager
def redis_server(stage: Stage, side: BenchSide, loopback: bool) -> Iterator[Server]:
    """Start a server on a private socket, or on loopback with a password, and yield it."""
    address, password = stage.new_address(loopback), secrets.token_hex(16) if loopback else ""
    # It would load a dump.rdb from the working folder.
    argv = [find_redis(), "--save", "", "--dbfilename", f"pudica-{secrets.token_hex(6)}.rdb"]
    if loopback:
        digest = hashlib.sha256(password.encode()).hexdigest()
        argv += ["--bind", "127.0.0.1", "--port", address]
        argv += ["--user", "default", "on", f"#{digest}", "~*", "&*", "+@all"]
    else:
        # The folder keeps others out, and a launcher may make the server another user.
        argv += ["--port", "0", "--unixsocket", address, "--unixsocketperm", "777"]
    with stage.start(side, argv, address) as workload:
        server = Server(workload, address, password)
        workload.wait_for(lambda: server.exchange(GREETING_SECONDS, "PING") == "PONG" or None)
        try:
            yield server
            workload.watch_idle()
        finally:
            # A signal would not reach a server that the launcher has put into another machine.
            with suppress(OSError):
                server.exchange(GREETING_SECONDS, "SHUTDOWN", "NOSAVE")
        workload.finish()


@contextmanager
def redis_servers(stage: Stage) -> Iterator[dict[BenchSide, Server]]:
    """Yield a server for each side."""
    with ExitStack() as stack:
        loopback = stage.plan.loopback
        yield {s: stack.enter_context(redis_server(stage, s, loopback)) for s in stage.sides}
