"""Building programs with `pudica cc` and with clang, and running them."""

import subprocess
import tempfile
from contextlib import closing

import pytest

from pudica.targets.compiler import toolchain
from pudica.targets.compiler.driver import Options, compile_and_link
from pudica.targets.host.machine import this_machine
from pudica.targets.model.process import ModelWatcher
from pudica.targets.model.protection_keys import KeyModel
from pudica.targets.model.transaction import ModelSettings
from pudica.targets.tracing.supervisor import Command, Supervisor

NEEDS_CLANG = [
    pytest.mark.skipif(bool(toolchain.lacks()), reason=toolchain.lacks()),
    pytest.mark.needs("ptrace", "aesni", "memfd_secret"),
]
LEVELS = ["-O0", "-O2"]


def cc(*arguments, faults=(), stack_kib=8):
    options = Options(stack_kib, faults=faults)
    return compile_and_link([*map(str, arguments)], options, lambda _: None)


def clang(*arguments):
    include = toolchain.source_folder() / "include"
    subprocess.run(["clang", "-isystem", include, *arguments], check=True)


def run(*argv, settings=None):
    """The exit code and output. With `settings`, in the model even where there is RTM."""
    keys = KeyModel()
    watcher = ModelWatcher(settings or ModelSettings(abort_rate=0.05), keys.forbids)
    watchers = [] if this_machine().protection_keys else [keys]
    watchers += [watcher] if settings or not this_machine().rtm else []
    with tempfile.TemporaryFile() as output, closing(watcher):
        command = Command([*map(str, argv)], descriptors={1: output.fileno(), 2: output.fileno()})
        with Supervisor(command, watchers) as program:
            assert program.finished.wait(120)
        assert program.error is None
        output.seek(0)
        return program.exit_code, output.read().decode()
