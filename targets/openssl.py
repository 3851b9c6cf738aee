"""The unprotected baseline: the same service on stock libcrypto."""

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from pudica.targets.base import Capability, Setup, Target
from pudica.targets.guest.program import GuestProgram
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.memory import Span
from pudica.targets.process.service import ProcessService
from pudica.validators.common.native import native_file
from pudica.validators.places import Place, Region


class _OpensslService(ProcessService):
    def workspaces(self) -> list[Span]:
        heaps = (mapping for mapping in self.memory.mappings() if mapping.name == "[heap]")
        return [Span(Place("heap", Region.HEAP), heap.start, heap.size) for heap in heaps]

    def master_key(self) -> None:
        return None


def keys_as_der(keys: LabKeys) -> bytes:
    """Return the private keys as unencrypted DER, one after another."""
    return b"".join(
        key.private_bytes(Encoding.DER, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        for key in keys.private.values()
    )


class Openssl(Target):
    """The service on stock libcrypto, as a target that runs natively."""

    def evidence(self, machine: Machine) -> Evidence:
        return Evidence.NATIVE

    def lacks(self, machine: Machine, attack: str) -> str:
        return machine.lacks("ptrace")

    def start(self, setup: Setup) -> ProcessService:
        return _OpensslService(native_file("lab-openssl"), keys_as_der(setup.keys), setup)


TARGETS = [
    Openssl(
        name="openssl",
        summary="the service on stock libcrypto, unprotected",
        capabilities=frozenset({Capability.PROCESS, Capability.HEARTBEAT}),
        variants=(
            GuestProgram(
                name="openssl",
                summary="the same, in the guest",
                program="lab-openssl",
                secret=keys_as_der,
                transactional=False,
                uses_workspace=False,
            ),
        ),
    )
]
