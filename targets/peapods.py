"""Peapods: keys are unwrapped, used and wiped inside split RTM transactions, in user space."""

from dataclasses import dataclass, replace

from pudica.targets.base import Capability, Setup, Target
from pudica.targets.guest.program import GuestProgram
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.targets.process.service import ProcessService
from pudica.targets.replica.service import ServiceReplica
from pudica.targets.replica.target import ReplicaTarget
from pudica.validators.common.native import native_file

# What hides the master key from each attack. DONTDUMP alone keeps it out of cores.
_STORAGE_NEEDS = {"live-read": ["memfd_secret"]}
_CAPABILITIES = frozenset({Capability.PROCESS, Capability.HEARTBEAT, Capability.RSA_CORE})


@dataclass(frozen=True, kw_only=True)
class Peapods(Target):
    """A build of the user-space service, as a target that runs as a traced process."""

    program: str
    lab_program: str  # with the heartbeat
    transactional: bool = True

    def evidence(self, machine: Machine) -> Evidence:
        return Evidence.MODEL if self.transactional and not machine.rtm else Evidence.NATIVE

    def models_keys(self, machine: Machine, needs: frozenset[Capability]) -> bool:
        return Capability.HEARTBEAT in needs and not machine.protection_keys

    def lacks(self, machine: Machine, attack: str) -> str:
        # A control must not count as caught because its master key lay in the open.
        return machine.lacks("ptrace", "aesni", *_STORAGE_NEEDS.get(attack, ()))

    def start(self, setup: Setup) -> ProcessService:
        machine = setup.machine
        program = self.lab_program if Capability.HEARTBEAT in setup.needs else self.program
        models_keys = self.models_keys(machine, setup.needs)
        strong = machine.memfd_secret and (machine.protection_keys or models_keys)
        return ProcessService(
            native_file(program),
            setup.keys.unlocked.master,
            setup,
            modelled=self.evidence(machine) is Evidence.MODEL,
            flags=[] if strong else ["--accept-weak-storage"],
            models_keys=models_keys,
        )


def _in_guest(name: str, program: str, transactional: bool) -> GuestProgram:
    return GuestProgram(
        name=name,
        summary="the same, in the guest",
        program=program,
        secret=lambda keys: keys.unlocked.master,
        transactional=transactional,
    )


def _replica(name: str, program: str, transactional: bool = True) -> ReplicaTarget:
    return ReplicaTarget(
        name=name,
        kind=ServiceReplica,
        build=lambda _: native_file(program),
        transactional=transactional,
    )


_NOTSX_REPLICA = _replica("peapods-notsx", "lab-peapods-notsx", transactional=False)
_NOWIPE_REPLICA = _replica("peapods-nowipe", "lab-peapods-nowipe")
TRUSTING = replace(
    _replica("peapods-trusting", "lab-peapods-trusting"),
    summary="peapods trusting its pointers: the control for tamper",
    control_only=True,
)


def replica_of(name: str, program: str) -> ReplicaTarget:
    """Return the variant that runs this program as a replica, with the controls of `peapods`."""
    return _replica(name, program).with_controls(_NOTSX_REPLICA, _NOWIPE_REPLICA, TRUSTING)


NOTSX = Peapods(
    name="peapods-notsx",
    summary="peapods without its transactions: a control",
    capabilities=_CAPABILITIES,
    program="lab-peapods-notsx",
    lab_program="lab-peapods-notsx",
    transactional=False,
    variants=(_in_guest("peapods-notsx", "lab-peapods-notsx", transactional=False), _NOTSX_REPLICA),
)
NOWIPE = Peapods(
    name="peapods-nowipe",
    summary="peapods without its wipe: shows that the model lets leaks through",
    capabilities=_CAPABILITIES | {Capability.LONG_RUN},
    program="lab-peapods-nowipe",
    lab_program="lab-peapods-nowipe",
    control_only=True,
    variants=(_NOWIPE_REPLICA,),
)
UNGUARDED = Peapods(
    name="peapods-unguarded",
    summary="peapods with its protection key left open: shows that the model lets reads through",
    capabilities=_CAPABILITIES,
    program="lab-peapods-unguarded",
    lab_program="lab-peapods-unguarded",
    control_only=True,
)
CARELESS = Peapods(
    name="peapods-careless",
    summary="peapods that prints and stores its master key, unwiped: the control for residue",
    capabilities=frozenset({Capability.PROCESS, Capability.LONG_RUN}),
    program="lab-peapods-careless",
    lab_program="lab-peapods-careless",
    control_only=True,
)
PEAPODS = Peapods(
    name="peapods",
    summary="the protected service that `pudica serve` runs",
    capabilities=_CAPABILITIES | {Capability.LONG_RUN},
    claims=frozenset({"live-read", "over-read", "core-dump", "residue", "eviction"}),
    twin=NOTSX,
    other_twins={"residue": CARELESS},
    unwiped=NOWIPE,
    unguarded=UNGUARDED,
    program="pudica-service",
    lab_program="lab-peapods",
    variants=(
        _in_guest("peapods", "pudica-service", transactional=True),
        replica_of("peapods", "pudica-service"),
    ),
)
TARGETS = [PEAPODS, NOTSX, NOWIPE, UNGUARDED, TRUSTING, CARELESS]
