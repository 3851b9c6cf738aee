"""The RSA example, as `pudica cc` protects it."""

from functools import partial
from pathlib import Path

from pudica.targets.compiler import toolchain
from pudica.targets.compiler.driver import Options, compile_and_link
from pudica.targets.compiler.replica import STACK_KIB, ExampleReplica
from pudica.targets.host.cache import Progress, ensure
from pudica.targets.replica.target import ReplicaTarget
from pudica.validators.errors import PudicaError

_CORE = ("aes.c", "bignum.c", "crt.c", "ocb.c", "split.c", "montgomery*.[cS]")


def library_arguments() -> list[str]:
    """Return the flags and the other sources that rsa_signer.c is compiled with."""
    here = toolchain.source_folder()
    core = here.parent / "core"
    sources = [here / "examples/rsa_key.c", here / "examples/files.c"]
    sources += [path for pattern in _CORE for path in sorted(core.glob(pattern))]
    return ["-O2", f"-I{core}", *map(str, sources)]


def _build(faults: tuple[str, ...], progress: Progress) -> Path:
    here = toolchain.source_folder()
    examples = here / "examples"
    # This drops the example's unused copy of the seal function, so the sweep finds the runtime's.
    flags = ["-fPIE", "-pie", "-ffunction-sections", "-Wl,--gc-sections"]
    flags.append("-Wl,--undefined=private_operation,--undefined=load_key")  # main inlines them

    def build(out: Path) -> None:
        progress(f"building the RSA example ({' '.join(faults) or 'as deployed'})")
        arguments = [*flags, str(examples / "rsa_signer.c"), *library_arguments()]
        arguments += ["-o", str(out / "rsa-signer")]
        if not compile_and_link(arguments, Options(STACK_KIB, faults=faults), progress):
            raise PudicaError("`pudica cc` did not build the RSA example")

    inputs = [*toolchain.runtime_sources(), *toolchain.pass_sources(), *examples.iterdir()]
    folder = toolchain.cache_entry("example", inputs, [*flags, *faults, str(STACK_KIB)])
    return ensure(folder, build, progress) / "rsa-signer"


def _target(name: str, summary: str, *faults: str) -> ReplicaTarget:
    return ReplicaTarget(
        name=name,
        summary=summary,
        kind=ExampleReplica,
        build=partial(_build, faults),
        missing=toolchain.lacks,
        transactional="PUDICA_LAB_NO_TSX" not in faults,
        control_only=bool(faults),
    )


NOTSX = _target("cc-rsa-notsx", "cc-rsa without its transactions: a control", "PUDICA_LAB_NO_TSX")
NOWIPE = _target("cc-rsa-nowipe", "cc-rsa without its wipe: a control", "PUDICA_LAB_NO_WIPE")
TRUSTING = _target("cc-rsa-trusting", "cc-rsa trusting its frame: a control", "PUDICA_LAB_TRUSTING")
CC_RSA = _target("cc-rsa", "the RSA example, as `pudica cc` protects it")
TARGETS = [CC_RSA.with_controls(NOTSX, NOWIPE, TRUSTING), NOTSX, NOWIPE, TRUSTING]
