"""`pudica scan`: searches dump files or a running process for keys."""

from pudica.lab.commands.common import Json, Out, checkpoint, finish, prepare_folder
from pudica.lab.commands.flags import with_flags_of
from pudica.lab.inputs.options import ScanOptions


@with_flags_of(ScanOptions)
def scan(options: ScanOptions, as_json: Json = False, out: Out = None) -> None:
    """Search dump files or a running process for keys, in every form that programs hold them."""
    from pudica.lab.scan.dumps import DumpScan

    search = DumpScan(options)
    prepare_folder(out, as_json)
    finish(search.run(checkpoint), as_json, out)
