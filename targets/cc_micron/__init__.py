"""A program with two microns, as `pudica cc` splits it: native/micron/lab/stamps.c."""

from dataclasses import dataclass
from pathlib import Path

from pudica.targets import compiler
from pudica.targets.base import Capability, Setup, Target
from pudica.targets.cc_micron.service import SplitService
from pudica.targets.compiler import toolchain
from pudica.targets.compiler.driver import STACK_KIB, Options, compile_and_link
from pudica.targets.host.cache import Progress, ensure
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.validators.common.native import native_file
from pudica.validators.errors import PudicaError

PROGRAM = "stamps"


def link_subject(runtime: Path, program: Path, progress: Progress) -> None:
    """Compile the subject, and link it with this archive of the microns' runtime."""
    core = native_file("source/core/hmac.c")
    sources = native_file(f"source/micron/lab/{PROGRAM}.c"), core
    arguments = ["-O2", "-Wno-unused-result", f"-I{core.parent}", *sources, "-o", program]
    options = Options(STACK_KIB[0], micron_runtime=runtime)
    if not compile_and_link([*map(str, arguments)], options, progress):
        raise PudicaError("`pudica cc` did not build the split program")


@dataclass(frozen=True, kw_only=True)
class SplitProgram(Target):
    """The subject, linked with one runtime. It is built on demand."""

    capabilities: frozenset[Capability] = frozenset({Capability.CHANNEL})
    slow: bool = True
    runtime: str

    def evidence(self, machine: Machine) -> Evidence:
        return Evidence.NATIVE

    def lacks(self, machine: Machine, attack: str) -> str:
        return toolchain.lacks() or machine.lacks("ptrace", "aesni", "memfd_secret")

    def prepare(self, machine: Machine, progress: Progress) -> None:
        self._built(progress)

    def start(self, setup: Setup) -> SplitService:
        return SplitService(self._built(lambda _: None), setup)

    def _built(self, progress: Progress) -> Path:
        runtime = native_file(self.runtime)

        def build(out: Path) -> None:
            progress(f"building the split program for {self.name}")
            link_subject(runtime, out / PROGRAM, progress)

        inputs = [runtime, Path(__file__), native_file(f"source/micron/lab/{PROGRAM}.c")]
        inputs += [*toolchain.runtime_sources(), *toolchain.pass_sources()]
        inputs += Path(compiler.__file__).parent.rglob("*.py")  # the link step writes the plan
        return ensure(toolchain.cache_entry("split", inputs), build, progress) / PROGRAM


PLAIN = SplitProgram(
    name="cc-micron-plain",
    summary="cc-micron on a plain channel, and trusting the system: a control",
    runtime="liblab-micron-plain.a",
    control_only=True,
)
CC_MICRON = SplitProgram(
    name="cc-micron",
    summary="a program with two microns, as `pudica cc` splits it",
    runtime="libmicron.a",
    claims=frozenset({"channel"}),
    twin=PLAIN,
)
TARGETS = [CC_MICRON, PLAIN]
