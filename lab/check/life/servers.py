"""Tells the server from its wrapper, which may outlive it and would then pass in its place."""

from collections.abc import Collection
from contextlib import suppress

from pudica.lab.check.capture.following import program_name
from pudica.lab.check.life.sockets import is_listening
from pudica.targets.tracing.supervisor import Process, Supervisor

WRAPPERS = ("sh", "ash", "dash", "bash", "zsh", "ksh", "sleep", "timeout", "tail", "cat", "tee")


def _running(program: Supervisor) -> list[Process]:
    return [process for process in [*program.processes.values()] if process.threads]


def _is_wrapper(process: Process) -> bool:
    with suppress(OSError):
        return program_name(process.pid) in WRAPPERS
    return False


class ServerProcesses:
    """The processes that serve, of a program that has just become ready.

    They are those that listen; or else those that open a key; or else all but shells and the like.
    """

    def __init__(self, program: Supervisor) -> None:
        self._program, running = program, _running(program)
        self._listeners = [process for process in running if is_listening([process.pid])]
        self._unwrapped = [process for process in running if not _is_wrapper(process)]

    def have_ended(self, key_readers: Collection[int]) -> bool:
        """Whether they are all gone, and no fork of theirs or new listener has taken over."""
        readers = [process for process in self._unwrapped if process.pid in key_readers]
        servers, running = self._listeners or readers or self._unwrapped, _running(self._program)
        return bool(servers) and not (
            any(_carries_on(process, server) for process in running for server in servers)
            or (self._listeners and is_listening(process.pid for process in running))
        )


def _carries_on(process: Process, server: Process) -> bool:
    is_descendant = process.lineage[: len(server.lineage)] == server.lineage
    return process is server or (is_descendant and not process.has_executed)
