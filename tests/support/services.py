"""The service, in its various builds."""

from pudica.targets.base import Setup
from pudica.targets.host.machine import this_machine
from pudica.targets.process.service import ProcessService
from pudica.validators.common.native import native_file
from support.tools import NATIVE, SANITIZERS, TESTS, compile_c, core_sources


def sanitized_service(build_folder):
    left_out = ("backend_openssl.c", "heartbeat.c")
    sources = [path for path in (NATIVE / "service").glob("*.c") if path.name not in left_out]
    sources += [*(NATIVE / "requests").glob("*.c"), TESTS / "programs" / "plain_transaction.c"]
    arguments = [*SANITIZERS, f"-I{NATIVE}", *sources, *core_sources(), "-l:libcrypto.so.3"]
    return compile_c(build_folder / "sanitized-service", *arguments)


def service_of(program, keys, folder, *, flags=(), modelled=False, **setup):
    path = native_file(program) if isinstance(program, str) else program
    setup = Setup(keys, this_machine(), folder, **setup)
    flags = ["--accept-weak-storage", *flags]
    return ProcessService(path, keys.unlocked.master, setup, modelled, flags)


def protected_service(keys, folder, **setup):
    """The deployed binary: on hardware where there is RTM, else under the model."""
    return service_of("pudica-service", keys, folder, modelled=not this_machine().rtm, **setup)
