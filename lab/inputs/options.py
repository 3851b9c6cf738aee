"""The options of `check` and `scan`.

One line here makes a flag, an argument of the API and, in `ProgramOptions`, a key of a scenario.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from pudica.lab.inputs.kinds import (
    Address,
    BaselinePath,
    OnePath,
    PathOrBlank,
    Paths,
    ProcessId,
    ProofCommand,
    RequireComplete,
    Seconds,
    Steps,
    Switch,
    Text,
    Texts,
    Variables,
    WholeNumber,
    Words,
)

DEFAULT_TIMEOUT = 60


def _silently(_step: str) -> None:
    pass


# None of these is frozen: mypy would give an inherited option the type that it takes, not gives.
@dataclass(kw_only=True)
class SearchOptions:
    """What both commands take."""

    keys: Paths = Paths("--key", "FILE", "A private key or other secret. Repeatable.")
    fields: Texts = Texts("--field", "NAME", "Take the secret from this field. Repeatable.")
    derived: Paths = Paths("--derived", "FILE", "A value worked out from a key. Repeatable.")
    password_file: PathOrBlank = PathOrBlank(
        "--password-file", "FILE", "Read the password of encrypted keys from FILE."
    )
    require_complete: RequireComplete = RequireComplete(
        "--require", None, "Do not pass if a capture leaves memory out."
    )


@dataclass
class ProgramOptions(SearchOptions):
    """How to run the program that is checked. A scenario file can say all of it."""

    command: Words = Words(
        "",
        "-- PROGRAM ARG...",
        "{rsa}, {cert}, {p256}, {ed25519} and {aes} become paths of fresh keys.",
    )
    _: KW_ONLY
    setup: Text = Text("--setup", "CMD", "Run this first.")
    ready: Text = Text("--ready", "CMD", "Succeeds once the server is ready.")
    load: Text = Text("--load", "CMD", "Makes the server use its key.")
    handshake: Switch = Switch("--handshake", None, "Make TLS handshakes with the server's ports.")
    session_secrets: Switch = Switch(
        "--session-secrets", None, "Also search for those handshakes' secrets, once they are over."
    )
    steps: Steps = Steps("--step", "NAME=CMD", "Run this, then capture the server. Repeatable.")
    proof: ProofCommand = ProofCommand(
        "--proof", "CMD", "Succeeds only if the program has used its key."
    )
    expect_status: WholeNumber = WholeNumber(
        "--expect-status", "N", "The program must end with this status, as on an error path."
    )
    frees: Switch = Switch(
        "--frees", None, "Also search each block as it is freed, in a second run."
    )
    explain: Switch = Switch(
        "--explain", None, "Run it again, to name the code that left each copy."
    )
    baseline: BaselinePath = BaselinePath(
        "--baseline", "FILE", "Fail only on copies that FILE does not list."
    )
    write_baseline: OnePath = OnePath(
        "--write-baseline", "FILE", "Check several times, and list the copies in FILE."
    )
    timeout: Seconds = Seconds(
        "--timeout", "SECONDS", f"For each stage.  [default: {DEFAULT_TIMEOUT}]"
    )
    env: Variables = Variables(
        "--env", "NAME[=VALUE]", "Give the program this variable. Repeatable."
    )


@dataclass(kw_only=True)
class CheckOptions(ProgramOptions):
    """All that `check` takes."""

    scenario: OnePath = OnePath("--scenario", "FILE", "These options and a policy, as TOML.")
    progress: Callable[[str], None] = _silently


@dataclass
class ScanOptions(SearchOptions):
    """All that `scan` takes."""

    dumps: Paths = Paths("", "DUMP", "Files; - is stdin.")
    _: KW_ONLY
    pid: ProcessId = ProcessId("--pid", "PID", "Search this running process, which goes on.")
    certificates: Paths = Paths("--cert", "FILE", "Find this RSA certificate's primes.")
    find_aes: Switch = Switch("--find-aes", None, "Also find schedules of unknown AES keys.")
    policy: OnePath = OnePath("--policy", "FILE", "Apply this scenario file's policy.")
    symbols: OnePath = OnePath(
        "--symbols", "FILE", "The kernel's volatility3 symbols, to name owners."
    )
    scheduler: Address = Address(
        "--scheduler", "ADDRESS", "Search on the workers of this Dask scheduler."
    )
    progress: Callable[[str], None] = _silently
