"""The RSA core on modelled processors that distrust their operating system: XOM, SGX and SEV."""

from dataclasses import dataclass, replace

from pudica.targets.base import Capability, Setup, Target
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.targets.processor import designs, flaws
from pudica.targets.processor.service import SIGNER, ProcessorService


@dataclass(frozen=True, kw_only=True)
class ProcessorTarget(Target):
    """The signer on one design of processor."""

    capabilities: frozenset[Capability] = frozenset({Capability.PROCESSOR})
    design: designs.Design
    program: str = SIGNER

    def evidence(self, machine: Machine) -> Evidence:
        return Evidence.MODEL

    def models_transactions(self, machine: Machine) -> bool:
        return False

    def lacks(self, machine: Machine, attack: str) -> str:
        return ""

    def start(self, setup: Setup) -> ProcessorService:
        return ProcessorService(self.design, setup.keys, self.program)


BRANCHING = ProcessorTarget(
    name="sgx-branching",
    summary="sgx, with a core that branches on the exponent's bits: the control for page-trace",
    design=designs.SGX,
    program="lab-enclave-branching",
    control_only=True,
)
SPILLING = ProcessorTarget(
    name="sev-spilling",
    summary="sev-es, with a core that stores each bit's mask: the control for ciphertext-watch",
    design=designs.SEV_ES,
    program="lab-enclave-spilling",
    control_only=True,
)
# No design hides which pages are used. That claim is the core's own, and so goes for all.
PLAIN_CPU = ProcessorTarget(
    name="plain-cpu",
    summary="the same processor without any protection: the control",
    design=designs.PLAIN,
    claims=frozenset({"page-trace"}),
    other_twins={"page-trace": BRANCHING, "ciphertext-watch": SPILLING},
    control_only=True,
)


def _protected(name: str, summary: str, design: designs.Design, promises: str) -> ProcessorTarget:
    """`promises` are what its makers say that it resists. An attack that succeeds then fails it."""
    claims = PLAIN_CPU.claims | {*promises.split()}
    changed = replace(PLAIN_CPU, name=name, summary=summary, design=design, claims=claims)
    return replace(changed, twin=PLAIN_CPU, control_only=False)


def _flawed(
    sound: ProcessorTarget, name: str, flaw: str, design: designs.Design
) -> ProcessorTarget:
    summary = f"{sound.name}, with a seeded flaw: {flaw}"
    named = replace(sound, name=f"{sound.name}-{name}", summary=summary)
    return replace(named, design=design, control_only=True)


_REGISTERS = "bus-read context-read context-forge"
XOM = _protected("xom", "XOM, with XOMOS", designs.XOM, f"{_REGISTERS} memory-forge")
SGX = _protected(
    "sgx",
    "an SGX enclave of the first generation",
    designs.SGX,
    f"{_REGISTERS} memory-forge memory-replay ciphertext-watch",
)
SEV_ES = _protected("sev-es", "an SEV guest with encrypted state", designs.SEV_ES, _REGISTERS)
SEV = _protected("sev", "an SEV guest of the first generation", designs.SEV, "bus-read")
FLAWED = [
    _flawed(XOM, "unbound-mac", "the MAC leaves out the address", flaws.UNBOUND_MAC),
    _flawed(XOM, "lasting-key", "a trap does not revoke the register key", flaws.LASTING_KEY),
    _flawed(SGX, "unchecked-tree", "the tree of versions is not checked", flaws.UNCHECKED_TREE),
    _flawed(SEV, "clear-line", "some lines leave in the clear", flaws.CLEAR_LINE),
]
TARGETS = [XOM, SGX, SEV_ES, SEV, PLAIN_CPU, BRANCHING, SPILLING, *FLAWED]
