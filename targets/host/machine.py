"""What this machine can do, found by trying."""

import json
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pudica.targets.host.back_ends import BackEnd as BackEnd
from pudica.targets.host.identity import machine_identity
from pudica.targets.tracing.corefile import kernel_writes_core_files
from pudica.targets.tracing.supervisor import Command, Supervisor
from pudica.validators.common.native import native_file
from pudica.validators.errors import InputError, PudicaError

# Transient-execution leaks that RTM's conflict detection does not cover.
VULNERABILITIES = ("tsx_async_abort", "mds", "l1tf", "gather_data_sampling")
RTM_VARIABLE = "PUDICA_RTM"


@dataclass(frozen=True)
class Machine:
    """The features of a machine that decide which cases can run on it, and how."""

    cpu: str
    microcode: str
    kernel: str
    rtm: bool  # a real transaction committed
    rtm_listed: bool  # in CPUID
    rtm_always_aborts: bool
    aesni: bool
    adx: bool
    memfd_secret: bool
    protection_keys: bool
    ptrace: bool
    kernel_cores: bool
    vulnerabilities: dict[str, str]
    rtm_hidden: bool = False  # it works, but the user asked for the model
    ifma: bool = False  # AVX-512 IFMA, in CPUID and saved by the kernel

    @property
    def back_end(self) -> BackEnd:
        """The fastest back end that this CPU can run by itself."""
        return BackEnd.IFMA if self.ifma else BackEnd.ADX if self.adx else BackEnd.PORTABLE

    def lacks(self, *features: str) -> str:
        """Return the first of these features that is missing, with its fix; or nothing."""
        for feature in features:
            if not getattr(self, feature):
                return f"this machine lacks {feature}: {self.fix_for(feature)}"
        return ""

    def fix_for(self, feature: str) -> str:
        """Return advice on how to get a missing feature."""
        if feature != "rtm":
            return _FIXES[feature]
        if self.rtm_hidden:
            return f"unset {RTM_VARIABLE}, which hides it"
        if "Intel" not in self.cpu:
            return "only Intel CPUs have RTM: use a Xeon, Ice Lake to Granite Rapids"
        if self.rtm_listed or self.rtm_always_aborts:
            return "RTM is present but aborts every time: boot with tsx=on, if the microcode allows"
        return "boot with tsx=on, and in a VM pass the host's CPU through; client CPUs lack RTM"


_FIXES = {
    "aesni": "use a CPU with AES-NI; in a VM, pass the host's CPU through",
    "adx": "none needed: the slower portable arithmetic is used",
    "ifma": "none needed: slower arithmetic is used, and the model checks the IFMA code",
    "memfd_secret": "use Linux 5.14 or later; before 6.5, boot with secretmem.enable=1",
    "protection_keys": "use a CPU with PKU (Skylake Xeon, Zen 3, or later) and let a VM see it",
    "ptrace": "allow ptrace of child processes: kernel.yama.ptrace_scope below 2, and in a "
    "container no seccomp rule against it",
    "kernel_cores": "none needed: the lab writes each core itself, by the kernel's rules",
}


def _can_trace() -> bool:
    with suppress(PudicaError), Supervisor(Command(["/bin/sh", "-c", ":"])) as supervisor:
        supervisor.finished.wait(10)
        return supervisor.exit_code == 0
    return False


def _vulnerability(name: str) -> str:
    try:
        return Path("/sys/devices/system/cpu/vulnerabilities", name).read_text().strip()
    except OSError:
        return "unknown"


def probe_features() -> dict[str, bool]:
    """Return the features that the service's own probe finds, by their names in Machine."""
    probe = subprocess.run(
        [native_file("pudica-service"), "--probe"], capture_output=True, text=True
    )
    if probe.returncode:
        raise PudicaError(f"the service's probe failed: {probe.stderr.strip() or probe.returncode}")
    features: dict[str, bool] = json.loads(probe.stdout)
    return features


def _wants_model() -> bool:
    if (value := os.environ.get(RTM_VARIABLE, "")) not in ("", "model"):
        raise InputError(f"{RTM_VARIABLE} is {value!r}: set it to 'model', or unset it")
    return bool(value)


@cache
def this_machine() -> Machine:
    """Return the machine as the lab uses it: without its RTM, if the environment says so."""
    found: dict[str, Any] = machine_identity() | probe_features()
    if _wants_model() and found["rtm"]:
        found |= {"rtm": False, "rtm_hidden": True}
    return Machine(
        ptrace=_can_trace(),
        kernel_cores=kernel_writes_core_files(),
        vulnerabilities={name: _vulnerability(name) for name in VULNERABILITIES},
        **found,
    )
