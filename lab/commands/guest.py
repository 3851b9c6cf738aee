"""`pudica guest`: builds the guest and the kernel module."""

from pathlib import Path
from typing import Annotated

import typer

from pudica.lab.commands.common import tell
from pudica.validators.common.files import write_atomically
from pudica.validators.errors import InputError

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Build the guest and the module."
)


@app.command()
def build() -> None:
    """Build the guest's kernel, files and modules into the cache folder. Needed only once."""
    from pudica.lab.run.catalogue import all_targets
    from pudica.targets.guest.image import build_image
    from pudica.targets.host.cache import cache_folder
    from pudica.targets.host.machine import this_machine

    for target in all_targets().values():
        target.prepare(this_machine(), tell)
    tell(f"the guest is ready in {cache_folder()}")
    tell(f"its symbol table, for `pudica scan --symbols`, is {build_image(tell).symbol_table}")


@app.command()
def module(
    headers: Annotated[
        Path, typer.Argument(metavar="HEADERS", help="Such as /lib/modules/VERSION/build.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE")] = Path("mimosa.ko"),
) -> None:
    """Build the module that you would deploy, for the kernel with these headers."""
    from pudica.targets.guest.module import build_module

    if not (headers / "Module.symvers").is_file():
        raise InputError(f"{headers} holds no kernel headers: it has no Module.symvers")
    built = build_module(headers.resolve(), (), tell)
    for line in (built / "build.log").read_text().splitlines():
        tell(line)
    write_atomically(out, (built / "mimosa.ko").read_bytes())
