"""Stands in for `pudica serve` where there is no RTM: the same binary, under the lab's model.

It protects nothing, so give it only throwaway keys. It listens on ./socket until SIGTERM.
It uses the lab's internals, which may change.
"""

import signal
import sys
from pathlib import Path

from pudica.targets.base import Setup
from pudica.targets.keyfile import KeyFile
from pudica.targets.labkeys import LabKeys
from pudica.targets.machine import this_machine
from pudica.targets.peapods import PEAPODS

file, passphrase = KeyFile.load(Path(sys.argv[1])), Path(sys.argv[2]).read_bytes().strip()
keys = LabKeys({}, passphrase, file, file.unlock(passphrase))
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with PEAPODS.start(Setup(keys, this_machine(), Path.cwd(), splits=1)) as service:
    print("No RTM here: the service runs under the model.", file=sys.stderr)
    while not service.supervisor.finished.wait(0.1):
        pass
    sys.exit(service.problem())
