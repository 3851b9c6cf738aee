"""After Panoply: the keys are in a second process, behind an authenticated channel."""

from dataclasses import dataclass

from pudica.targets.base import Capability, Setup, Target
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.targets.micron.guest import GuestMicron
from pudica.targets.micron.service import MicronService
from pudica.validators.common.native import native_file

_STORAGE_NEEDS = {"live-read": ["memfd_secret"]}


@dataclass(frozen=True, kw_only=True)
class Micron(Target):
    """A build of the micron, as a target that runs as two traced processes."""

    capabilities: frozenset[Capability] = frozenset(
        {Capability.PROCESS, Capability.HEARTBEAT, Capability.CHANNEL}
    )
    program: str  # the key process; its front has the same name and "-front"
    lab_program: str  # with the heartbeat
    guarded: bool = True  # by protection keys

    def evidence(self, machine: Machine) -> Evidence:
        return Evidence.NATIVE

    def models_keys(self, machine: Machine, needs: frozenset[Capability]) -> bool:
        return self.guarded and Capability.HEARTBEAT in needs and not machine.protection_keys

    def lacks(self, machine: Machine, attack: str) -> str:
        return machine.lacks("ptrace", "aesni", *_STORAGE_NEEDS.get(attack, ()))

    def start(self, setup: Setup) -> MicronService:
        program = self.lab_program if Capability.HEARTBEAT in setup.needs else self.program
        files = native_file(f"{program}-front"), native_file(program)
        return MicronService(*files, setup, self.models_keys(setup.machine, setup.needs))


PLAIN = Micron(
    name="micron-plain",
    summary="micron on a plain channel, in ordinary memory and trusting the system: a control",
    program="lab-micron-plain",
    lab_program="lab-micron-plain",
    guarded=False,
    control_only=True,
)
UNGUARDED = Micron(
    name="micron-unguarded",
    summary="micron with its protection keys left open: shows that the model lets reads through",
    program="lab-micron-unguarded",
    lab_program="lab-micron-unguarded",
    control_only=True,
)
MICRON = Micron(
    name="micron",
    summary="the two processes that `pudica serve --micron` runs",
    claims=frozenset({"live-read", "over-read", "channel"}),
    twin=PLAIN,
    unguarded=UNGUARDED,
    program="pudica-micron",
    lab_program="lab-micron",
    variants=(
        GuestMicron(name="micron", summary="the same, in the guest", program="pudica-micron"),
    ),
)
TARGETS = [MICRON, PLAIN, UNGUARDED]
