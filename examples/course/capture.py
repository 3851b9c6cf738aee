"""Starts a lab target with a throwaway key, and saves what one attack gets. See docs/course.md.

Beside the capture it writes what anyone may know: public.pem, and the wrapped key file lab.keys.
It uses Pudica's internals, so it goes with this version of Pudica only.
"""

import argparse
import struct
import sys
import tempfile
import time
from pathlib import Path

from pudica.attacks.guest_memory import freeze_ram
from pudica.attacks.over_read import HEARTBEAT
from pudica.lab.run.catalogue import all_targets, pick
from pudica.targets.base import Capability, Service, Setup
from pudica.targets.guest.service import GuestService
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.process.service import ProcessService
from pudica.targets.protocol.client import pack_request
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.common.files import write_atomically
from pudica.validators.errors import InputError, PudicaError

NEEDS = {"heartbeat": Capability.HEARTBEAT, "core": Capability.PROCESS, "ram": Capability.GUEST}
MAX_CLAIM, WARM_UP_SECONDS = 1 << 20, 60


def take(service: Service, options: argparse.Namespace) -> bytes:
    if isinstance(service, GuestService):
        return bytes(freeze_ram(service)[0])
    assert isinstance(service, ProcessService)
    if options.kind == "core":
        return service.holder.crash().core.read_bytes()
    span = service.master_key() if options.aim == "master" else service.workspaces()[0]
    if span is None:
        raise InputError(f"{options.target} has no master key")
    claim = max(min(options.claim, span.size - options.skip), 0)
    body = struct.pack("<QQ", span.address + options.skip, claim) + b"bird"
    try:
        with service.connect() as client:
            return client.exchange(pack_request(HEARTBEAT, body=body))
    except ConnectionError:
        service.supervisor.finished.wait(5)
        raise PudicaError(f"no reply: {service.problem()}") from None


def capture(options: argparse.Namespace) -> None:
    needs, machine, keys = frozenset({NEEDS[options.kind]}), this_machine(), LabKeys.generate()
    (listed,) = pick(all_targets(), [options.target], "target")
    if (target := listed.variant_for(needs)) is None:
        raise InputError(f"{listed.name} gives no {options.kind}")
    if not (0 <= options.claim <= MAX_CLAIM and 0 <= options.skip <= MAX_CLAIM):
        raise InputError(f"--claim and --skip are from 0 to {MAX_CLAIM}")
    if lacking := target.lacks(machine, "over-read" if options.kind == "heartbeat" else ""):
        raise PudicaError(lacking)
    target.prepare(machine, print)
    with (
        tempfile.TemporaryDirectory(prefix="pudica-") as folder,
        target.start(Setup(keys, machine, Path(folder), needs)) as service,
        Traffic(service, keys) as load,
    ):
        deadline = time.monotonic() + WARM_UP_SECONDS
        while load.verified < 5 and time.monotonic() < deadline:
            time.sleep(0.01)
        data = take(service, options)
    write_atomically(options.out, data, private=True)
    write_atomically(options.out.with_name("public.pem"), keys.file.keys[0].public_bytes(der=False))
    keys.file.save(options.out.with_name("lab.keys"))
    print(f"{options.out}: {len(data):,} bytes from {target.name} ({target.evidence(machine)})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Save what one attack gets from a lab target.")
    parser.add_argument("kind", choices=NEEDS)
    parser.add_argument("target")
    parser.add_argument("out", type=Path)
    parser.add_argument("--aim", choices=("workspace", "master"), default="workspace")
    parser.add_argument("--claim", type=int, default=4, help="bytes, up to the aim's end")
    parser.add_argument("--skip", type=int, default=0, help="bytes past the aim's start")
    try:
        capture(parser.parse_args())
    except PudicaError as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
