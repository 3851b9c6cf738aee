"""The signer on a modelled processor, as the runner and the attacks meet it."""

import hashlib
from functools import cached_property
from typing import NamedTuple, Self

from pudica.targets.base import Service
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.model.hooks import ModelError
from pudica.targets.processor.abi import EnclaveTask
from pudica.targets.processor.chip import Processor
from pudica.targets.processor.designs import Design
from pudica.targets.processor.kernel import HostedProcess, Kernel
from pudica.targets.processor.package import Package, make_package, private_pages
from pudica.targets.processor.witness import Witness
from pudica.targets.protocol.client import Client
from pudica.targets.replica.program import load_program
from pudica.validators.common.native import native_file

SIGNER, IDENTITY_BITS = "lab-enclave", 2048


class Booted(NamedTuple):
    """A machine that has just started, with the signer as its one process."""

    kernel: Kernel
    process: HostedProcess
    witness: Witness


class Release(NamedTuple):
    """The signer with some keys, as its vendor knows it and as it is shipped."""

    plain: dict[int, bytes]
    package: Package


class ProcessorService(Service):
    """Boots machines of one design, all with the same chip's identity."""

    def __init__(self, design: Design, keys: LabKeys, program: str = SIGNER) -> None:
        self.keys = keys
        self._design, self._program = design, load_program(native_file(program))
        self._identity = keys.source.rsa("the processor", IDENTITY_BITS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def release(self, keys: LabKeys) -> Release:
        """Return the signer with these keys, encrypted for this processor."""
        plain, public = private_pages(self._program, keys), self._identity.public_key()
        return Release(plain, make_package(self._program, plain, self._design, public))

    @cached_property
    def _own_release(self) -> Release:
        return self.release(self.keys)

    def boot(self, keys: LabKeys | None = None, task: EnclaveTask = EnclaveTask.FINE) -> Booted:
        """Start a fresh machine, whose signer has the run's keys or these."""
        plain, package = self.release(keys) if keys else self._own_release
        witness = Witness(plain)
        kernel = Kernel(Processor(self._design, self._program, self._identity, witness))
        return Booted(kernel, kernel.spawn(package, task), witness)

    def connect(self) -> Client:
        raise ModelError("a modelled processor takes no clients")

    def problem(self) -> str:
        return ""

    def details(self) -> dict[str, object]:
        path = self._program.path
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        return {"program": path.name, "sha256": digest, "processor": "model"}
