"""Mimosa: a kernel module with the master key in debug registers, run in a throwaway guest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pudica.targets.base import Capability, Setup
from pudica.targets.guest.image import build_image, guest_lacks
from pudica.targets.guest.loaded_module import ModuleService
from pudica.targets.guest.module import build_module
from pudica.targets.guest.service import GuestTarget
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.targets.replica.module import ModuleReplica
from pudica.targets.replica.target import ReplicaTarget


@dataclass(frozen=True, kw_only=True)
class Mimosa(GuestTarget):
    """A build of the kernel module, as a target."""

    capabilities: frozenset[Capability] = frozenset(
        {Capability.GUEST, Capability.MODULE, Capability.RSA_CORE}
    )
    faults: tuple[str, ...] = ()  # PUDICA_LAB_ macros

    def prepare(self, machine: Machine, progress: Callable[[str], None]) -> None:
        super().prepare(machine, progress)
        self._modules(machine, progress)

    def _modules(self, machine: Machine, progress: Callable[[str], None]) -> tuple[Path, Path]:
        """Build mimosa.ko and provoke.ko, and return their paths.

        On hardware, the module under attack is the one that users deploy.
        """
        headers = self.image().kernel
        faults = (
            (*self.faults, "MODEL") if self.evidence(machine) is Evidence.MODEL else self.faults
        )
        module = build_module(headers, faults, progress) / "mimosa.ko"
        return module, build_module(headers, ("NO_TSX",), progress) / "provoke.ko"

    def start(self, setup: Setup) -> ModuleService:
        module, provoke = self._modules(setup.machine, lambda _: None)
        service = ModuleService(self.image(), module, setup, self.evidence(setup.machine))
        service.has_open_workspace = not self.transactional
        service.files["/provoke.ko"] = provoke.read_bytes()
        return service


def _replica(name: str, *faults: str) -> ReplicaTarget:
    """Return the variant that runs the module as a replica.

    The model needs no help to load it, so without faults it is the module that users deploy.
    """

    def build(progress: Callable[[str], None]) -> Path:
        return build_module(build_image(progress).kernel, faults, progress) / "mimosa.ko"

    return ReplicaTarget(
        name=name,
        kind=ModuleReplica,
        build=build,
        missing=guest_lacks,
        transactional="NO_TSX" not in faults,
    )


_NOTSX_REPLICA = _replica("mimosa-notsx", "NO_TSX")
_NOWIPE_REPLICA = _replica("mimosa-nowipe", "NO_WIPE", "MODEL")
TRUSTING = replace(
    _replica("mimosa-trusting", "TRUSTING"),
    summary="mimosa trusting its pointers: the control for tamper",
    control_only=True,
)

NOTSX = Mimosa(
    name="mimosa-notsx",
    summary="mimosa without its transactions: a control",
    faults=("NO_TSX",),
    transactional=False,
    variants=(_NOTSX_REPLICA,),
)
NOWIPE = Mimosa(
    name="mimosa-nowipe",
    summary="mimosa without its wipe: shows that the model lets leaks through",
    faults=("NO_WIPE",),
    variants=(_NOWIPE_REPLICA,),
    control_only=True,
)
NOGUARD = Mimosa(
    name="mimosa-noguard",
    summary="mimosa as the paper has it, letting Linux print the debug registers",
    faults=("NO_GUARD",),
    control_only=True,
)
MIMOSA = Mimosa(
    name="mimosa",
    summary="the kernel module",
    claims=frozenset({"devmem", "kdump", "cold-boot", "register-log", "eviction"}),
    twin=NOTSX,
    other_twins={"register-log": NOGUARD},
    unwiped=NOWIPE,
    variants=(_replica("mimosa").with_controls(_NOTSX_REPLICA, _NOWIPE_REPLICA, TRUSTING),),
)
TARGETS = [MIMOSA, NOTSX, NOWIPE, NOGUARD, TRUSTING]
