"""Guests with the module loaded."""

import re
import subprocess
from pathlib import Path

from pudica.targets.base import Setup
from pudica.targets.guest.initramfs import with_libraries
from pudica.targets.host.machine import this_machine
from pudica.targets.protocol import transports

PYTHON = "/usr/bin/python3"
_FILES_USED = """
import sys, transports, encodings.ascii
print(*(m.__file__ for m in list(sys.modules.values()) if getattr(m, "__file__", None)), sep="\\n")
"""


def guest_of(target, keys, folder, files=(), **setup):
    service = target.start(Setup(keys, this_machine(), folder, **setup))
    service.files.update(files)
    return service


def python_with_transports():
    """The system's Python, with just enough of its library to import transports.py."""
    code = f"import sys; sys.path.append({str(Path(transports.__file__).parent)!r})" + _FILES_USED
    used = subprocess.check_output([PYTHON, "-ISB", "-c", code], text=True).splitlines()
    files = {name: Path(name).read_bytes() for name in used}
    files["/transports.py"] = files.pop(transports.__file__)
    extensions = {name: Path(name) for name in used if name.endswith(".so")}
    return files | with_libraries({PYTHON: Path(PYTHON), **extensions})


def debug_registers(service):
    """DR0 and DR1 of each CPU, as the hypervisor sees them."""
    text = service.guest.monitor("human-monitor-command", **{"command-line": "info registers -a"})
    pairs = re.findall(r"DR0=(\w+) DR1=(\w+)", text)
    return [bytes.fromhex(high + low)[::-1] for low, high in pairs]
