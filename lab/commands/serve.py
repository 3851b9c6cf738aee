import grp
import os
import pwd
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from pudica.lab.commands.common import PassphraseFile
from pudica.lab.passphrases import key_file_passphrase
from pudica.targets.limits import DEFAULT_SPLITS, MAX_SPLITS, MAX_THREADS
from pudica.validators.errors import InputError
from pudica.validators.native import native_file


def _flags_for(kind: str, names: list[str] | None, number_of: Callable[[str], int]) -> list[str]:
    flags = []
    for name in names or ():
        try:
            flags.append(f"--allow-{kind}={name if name.isdecimal() else number_of(name)}")
        except KeyError:
            raise InputError(f"there is no {kind} {name!r}") from None
    return flags


def serve(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The wrapped key file.")],
    socket: Annotated[Path, typer.Option(metavar="PATH", help="Listen here.")] = Path(
        "pudica.sock"
    ),
    threads: Annotated[
        int | None, typer.Option(min=1, max=MAX_THREADS, help="By default, one for each CPU.")
    ] = None,
    splits: Annotated[
        int, typer.Option(min=1, max=MAX_SPLITS, help="Transactions for each operation.")
    ] = DEFAULT_SPLITS,
    allow_user: Annotated[
        list[str] | None, typer.Option(metavar="USER", help="May connect too. Repeatable.")
    ] = None,
    allow_group: Annotated[
        list[str] | None, typer.Option(metavar="GROUP", help="May connect too. Repeatable.")
    ] = None,
    accept_weak_storage: Annotated[
        bool,
        typer.Option("--accept-weak-storage", help="Run without memfd_secret or protection keys."),
    ] = False,
    passphrase_file: PassphraseFile = None,
) -> None:
    """Serve the keys in FILE on a unix socket, under RTM protection."""
    from pudica.targets.keyfile import KeyFile
    from pudica.targets.launch import descriptor_holding, keyring_records, service_argv
    from pudica.targets.machine import probe_features

    keys = KeyFile.load(file)
    flags = _flags_for("user", allow_user, lambda name: pwd.getpwnam(name).pw_uid)
    flags += _flags_for("group", allow_group, lambda name: grp.getgrnam(name).gr_gid)
    flags += ["--accept-weak-storage"] * accept_weak_storage
    # The service checks for itself; this only saves typing a passphrase in vain.
    if not probe_features()["rtm"]:
        raise InputError(
            "no RTM transaction commits on this machine, and the service never runs "
            "unprotected. See `pudica doctor`"
        )
    master = keys.unlock(key_file_passphrase(passphrase_file)).master
    descriptors = descriptor_holding(keyring_records(keys)), descriptor_holding(master)
    for fd in descriptors:
        os.set_inheritable(fd, True)
    threads = threads or min(len(os.sched_getaffinity(0)), MAX_THREADS)
    program = native_file("pudica-service")
    argv = service_argv(program, socket, *descriptors, threads, splits, flags)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Exec discards this address space, with the passphrase. The environment might hold it too.
    os.execve(program, argv, {})
