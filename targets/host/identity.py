"""Which machine this is."""

import os
import re
from pathlib import Path


def machine_identity() -> dict[str, str]:
    """Return the CPU's model, its microcode revision and the kernel's release."""
    with Path("/proc/cpuinfo").open() as stream:
        cpu = dict(re.findall(r"^(.+?)\t*: (.*)$", stream.read(1024), re.M))
    return {
        "cpu": cpu.get("model name", "unknown"),
        "microcode": cpu.get("microcode", "unknown"),
        "kernel": os.uname().release,
    }
