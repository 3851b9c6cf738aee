"""Mimosa: a kernel module with the master key in debug registers, run in a throwaway guest."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pudica.targets.base import Capability, Setup, Target
from pudica.targets.evidence import Evidence
from pudica.targets.guest.image import GuestImage, build_image, guest_lacks
from pudica.targets.guest.kvm import kvm_works
from pudica.targets.guest.module import build_module
from pudica.targets.guest.service import GuestService
from pudica.targets.machine import Machine


def _silent(_: str) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Mimosa(Target):
    capabilities: frozenset[Capability] = frozenset({Capability.GUEST})
    quick: bool = False
    faults: tuple[str, ...] = ()  # PUDICA_LAB_ macros

    def evidence(self, machine: Machine) -> Evidence:
        kvm = not guest_lacks() and kvm_works(build_image(_silent).boot_image)
        if "NO_TSX" in self.faults:
            return Evidence.NATIVE if kvm else Evidence.EMULATED
        return Evidence.NATIVE if kvm and machine.rtm else Evidence.MODEL

    def lacks(self, machine: Machine, attack: str) -> str:
        return guest_lacks()

    def prepare(self, machine: Machine, progress: Callable[[str], None]) -> None:
        self._modules(build_image(progress), machine, progress)

    def _modules(
        self, image: GuestImage, machine: Machine, progress: Callable[[str], None]
    ) -> tuple[Path, Path]:
        """On hardware, the module under attack is the one that users deploy."""
        faults = self.faults + ("MODEL",) * (self.evidence(machine) is Evidence.MODEL)
        module = build_module(image.kernel, faults, progress) / "mimosa.ko"
        return module, build_module(image.kernel, ("NO_TSX",), progress) / "provoke.ko"

    def start(self, setup: Setup) -> GuestService:
        image, evidence = build_image(_silent), self.evidence(setup.machine)
        module, provoke = self._modules(image, setup.machine, _silent)
        service = GuestService(
            image, module, setup, evidence is Evidence.NATIVE, evidence is Evidence.MODEL
        )
        service.files["/provoke.ko"] = provoke.read_bytes()
        return service


NOTSX = Mimosa(
    name="mimosa-notsx", summary="mimosa without its transactions: a control", faults=("NO_TSX",)
)
NOWIPE = Mimosa(
    name="mimosa-nowipe",
    summary="mimosa without its wipe: shows that the model lets leaks through",
    faults=("NO_WIPE",),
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
    claims=frozenset({"devmem", "kdump", "cold-boot", "register-log"}),
    twin=NOTSX,
    other_twins={"register-log": NOGUARD},
    unwiped=NOWIPE,
)
TARGETS = [MIMOSA, NOTSX, NOWIPE, NOGUARD]
