"""Which machine this is."""

import os
import re
from pathlib import Path


def machine_identity() -> dict[str, str]:
    with Path("/proc/cpuinfo").open() as stream:
        cpu = dict(re.findall(r"^(.+?)\t*: (.*)$", stream.read(1024), re.M))
    return {
        "cpu": cpu.get("model name", "unknown"),
        "microcode": cpu.get("microcode", "unknown"),
        "kernel": os.uname().release,
    }
