"""Whether KVM works here. In some nested set-ups /dev/kvm opens, and then guests hang."""

import os
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from pudica.targets.guest.image import QEMU
from pudica.targets.host.cache import ensure, entry

PROBE_SECONDS = 8


@cache
def kvm_works(boot_image: Path) -> bool:
    """Whether the kernel boots under KVM. The answer is kept until the host reboots.

    The probe boots it with no root, which ends in a prompt panic.
    """
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False

    def probe(out: Path) -> None:
        argv = [QEMU, "-accel", "kvm", "-cpu", "host", "-smp", "2", "-nodefaults", "-no-reboot"]
        argv += ["-display", "none", "-serial", "stdio", "-kernel", str(boot_image)]
        argv += ["-append", "console=ttyS0 quiet panic=-1"]
        with suppress(subprocess.TimeoutExpired):
            booted = subprocess.run(argv, input=b"", capture_output=True, timeout=PROBE_SECONDS)
            if b"No working init" in booted.stdout or b"mount root" in booted.stdout:
                (out / "works").touch()

    host_boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return (ensure(entry("kvm", [host_boot]), probe, lambda _: None) / "works").exists()
