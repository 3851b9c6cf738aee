"""`pudica serve`: unlocks a key file, and becomes the service."""

import grp
import os
import pwd
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from pudica.lab.commands.common import PassphraseFile
from pudica.lab.inputs.passphrases import key_file_passphrase
from pudica.targets.host.back_ends import BackEnd
from pudica.targets.protocol.limits import DEFAULT_SPLITS, MAX_SPLITS, MAX_THREADS
from pudica.validators.common.native import native_file
from pudica.validators.errors import InputError


def _flags_for(kind: str, names: list[str] | None, number_of: Callable[[str], int]) -> list[str]:
    flags = []
    for name in names or ():
        try:
            flags.append(f"--allow-{kind}={name if name.isdecimal() else number_of(name)}")
        except KeyError:
            raise InputError(f"there is no {kind} {name!r}") from None
    return flags


def _check_machine(micron: bool, accept_weak_storage: bool, back_end: BackEnd | None) -> None:
    """Refuse a machine that lacks what the service needs.

    The programs check for themselves; this only saves typing a passphrase in vain.
    """
    from pudica.targets.host.machine import probe_features

    features = probe_features()
    if not micron and not features["rtm"]:
        raise InputError(
            "no RTM transaction commits on this machine, and the service never runs "
            "unprotected. See `pudica doctor`, or use --micron"
        )
    if back_end and not features.get(back_end, back_end is BackEnd.PORTABLE):
        raise InputError(f"this CPU cannot run --back-end {back_end}. See `pudica doctor`")
    for feature in () if accept_weak_storage else ("memfd_secret", "protection_keys"):
        if not features[feature]:
            raise InputError(
                f"this machine lacks {feature}. See `pudica doctor`, or pass --accept-weak-storage"
            )


def serve(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The wrapped key file.")],
    socket: Annotated[Path, typer.Option(metavar="PATH", help="Listen here.")] = Path(
        "pudica.sock"
    ),
    threads: Annotated[
        int | None, typer.Option(min=1, max=MAX_THREADS, help="By default, one for each CPU.")
    ] = None,
    splits: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_SPLITS,
            help=f"Transactions for each operation; by default {DEFAULT_SPLITS}, and more while "
            "they keep aborting.",
        ),
    ] = None,
    micron: Annotated[
        bool, typer.Option("--micron", help="Keep the keys in a second process. Needs no RTM.")
    ] = False,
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
    back_end: Annotated[
        BackEnd | None, typer.Option(help="The arithmetic; by default the fastest that works.")
    ] = None,
) -> None:
    """Serve the keys in FILE on a unix socket, under RTM protection or from a micron."""
    from pudica.targets.keys.keyfile import KeyFile, keyring_records
    from pudica.targets.protocol.launch import (
        WEAK_STORAGE,
        descriptor_holding,
        service_argv,
        start_key_process,
    )

    if micron and splits:
        raise InputError("--splits does not go with --micron, which has no transactions")
    keys = KeyFile.load(file)
    flags = _flags_for("user", allow_user, lambda name: pwd.getpwnam(name).pw_uid)
    flags += _flags_for("group", allow_group, lambda name: grp.getgrnam(name).gr_gid)
    if accept_weak_storage:
        flags.append(WEAK_STORAGE)
    if back_end:
        flags.append(f"--back-end={back_end}")
    _check_machine(micron, accept_weak_storage, back_end)
    master = keys.unlock(key_file_passphrase(passphrase_file)).master
    threads = threads or min(len(os.sched_getaffinity(0)), MAX_THREADS)
    program = native_file("pudica-micron-front" if micron else "pudica-service")
    secret = start_key_process(master, threads, accept_weak_storage) if micron else master
    descriptors = descriptor_holding(keyring_records(keys)), descriptor_holding(secret)
    for fd in descriptors:
        os.set_inheritable(fd, True)
    argv = service_argv(program, socket, *descriptors, threads, splits, flags)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Exec discards this address space, with the passphrase. The environment might hold it too.
    os.execve(program, argv, {})
