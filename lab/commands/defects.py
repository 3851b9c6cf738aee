"""`pudica defects`: lists, checks out and attacks the seeded defects."""

from pathlib import Path
from typing import Annotated

import typer

from pudica.lab.commands.common import Json, Out, finish, prepare_folder, progress, tell
from pudica.validators.errors import InputError

app = typer.Typer(
    no_args_is_help=True, help="Break the protection on purpose, and see what notices."
)

Attacks = Annotated[
    list[str] | None, typer.Option("--attack", metavar="NAME", help="Only this attack. Repeatable.")
]
Bits = Annotated[int, typer.Option(help="Key size: 1024, 2048, 3072 or 4096.")]


@app.command("list")
def list_defects() -> None:
    """Name the seeded defects."""
    from pudica.targets.defects import all_defects

    for defect in all_defects().values():
        print(f"{defect.name:20}{defect.summary}")


@app.command()
def run(
    names: Annotated[list[str] | None, typer.Argument(metavar="[DEFECT]...")] = None,
    attack: Attacks = None,
    bits: Bits = 1024,
    as_json: Json = False,
    out: Out = None,
) -> None:
    """Build the defects, by default all, and show which attack catches which."""
    from pudica.lab.run.defects import attack_defects, attacks_named
    from pudica.targets.defects import all_defects, defect_named

    defects = [defect_named(name) for name in dict.fromkeys(names or all_defects())]
    attacks = attacks_named(attack or ())
    prepare_folder(out, as_json)
    finish(attack_defects(defects, attacks, bits, progress), as_json, out)


@app.command()
def checkout(
    name: Annotated[str, typer.Argument(metavar="DEFECT")],
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
) -> None:
    """Write the service's source, with one defect or `none`, into a new folder."""
    import tempfile

    from pudica.targets.defects import check_out, defect_named

    defect = None if name == "none" else defect_named(name)
    if folder.is_symlink() or folder.exists():
        raise InputError(f"{folder} exists already")
    if not folder.absolute().parent.is_dir():
        raise InputError(f"there is no folder {folder.parent}")
    with tempfile.TemporaryDirectory(dir=folder.absolute().parent, prefix=".pudica-") as partial:
        check_out(defect, Path(partial, "tree"), tell)
        Path(partial, "tree").rename(folder)


@app.command("try")
def try_folder(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    attack: Attacks = None,
    bits: Bits = 1024,
    as_json: Json = False,
    out: Out = None,
) -> None:
    """Build a checked-out folder as it is now, and make every attack that applies."""
    from pudica.lab.run.defects import attacks_named, runner_for
    from pudica.targets.defects import edited_target

    attacks, runner = attacks_named(attack or ()), runner_for(bits, progress)
    target = edited_target(folder, progress)
    prepare_folder(out, as_json)
    finish(runner.run([target], attacks), as_json, out)
