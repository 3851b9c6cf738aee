"""`pudica scan`: searches dump files or a running process for keys."""

from pudica.lab.commands.common import Json, Out
from pudica.lab.commands.flags import with_flags_of
from pudica.lab.commands.plain_scan import run_scan
from pudica.lab.inputs.options import ScanOptions


@with_flags_of(ScanOptions)
def scan(options: ScanOptions, as_json: Json = False, out: Out = None) -> None:
    """Search dump files or a running process for keys, in every form that programs hold them."""
    run_scan(options, as_json, out)
