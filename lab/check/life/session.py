"""Takes one program through its life: start, load, steps, captures, end."""

import os
import shutil
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from pudica.lab.check.canaries import Placeholders
from pudica.lab.check.capture.following import Follower
from pudica.lab.check.capture.microns import PATIENCE_VARIABLE
from pudica.lab.check.life import sockets
from pudica.lab.check.life.endings import ending, failed_process, wrong_status
from pudica.lab.check.life.modelled import RegionWatcher
from pudica.lab.check.life.servers import ServerProcesses
from pudica.lab.check.life.shell import earlier_signature, proof_output, shell, step_output
from pudica.lab.inputs.scenario import Scenario
from pudica.targets.host.machine import this_machine
from pudica.targets.tracing.supervisor import Command, Supervisor
from pudica.validators.errors import PudicaError

# The program's memory is captured, so it gets no more of the environment than it needs.
PASSED_NAMES = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR", "JAVA_HOME")
PASSED_PREFIXES = ("LC_", "LD_", "GLIBC_", "MALLOC_", "OPENSSL_", "PYTHON")
CAPTURES_DURING, STOP_SECONDS, QUIET_SECONDS = 3, 5, 2


class Failure(Exception):
    """The program or one of the commands did not do its part. `output` may say why."""

    def __init__(self, message: str, output: Path | None = None) -> None:
        super().__init__(message)
        self.output = output


def _is_asleep(pid: int) -> bool:
    with suppress(OSError):
        tasks = Path(f"/proc/{pid}/task").iterdir()
        return all((t / "stat").read_bytes().rpartition(b") ")[2][:1] in b"SZ" for t in tasks)
    return False


class Session:
    """One run of the checked program, which has it captured at each moment."""

    def __init__(
        self,
        scenario: Scenario,
        places: Placeholders,
        capturer: Follower,
        progress: Callable[[str], None],
    ) -> None:
        self.model = RegionWatcher(this_machine())
        self.proven: list[sockets.Handshake] = []
        self.uncaptured: set[int] = set()
        self.undumpable = self.proof_succeeded = False
        self.load_output = places.output.with_name("load-output")
        self._scenario, self._places, self._capturer = scenario, places, capturer
        self._progress = progress
        self._variables = {name: places.fill(value) for name, value in scenario.env.items()}

    def set_up(self) -> None:
        """Run the setup command, if there is one. Raise `Failure` if it goes wrong."""
        if self._scenario.setup:
            log = self._places.output.with_name("setup-output")
            self._run_command(self._scenario.setup, "the setup command", log)

    def run(self, stdin: int) -> None:
        """Run the program. Raise `Failure` if it, or a command, goes wrong."""
        scenario, capturer = self._scenario, self._capturer
        passed = {
            name: value
            for name, value in os.environ.items()
            if name in PASSED_NAMES or name.startswith(PASSED_PREFIXES)
        }
        # A split program would take a long capture for an attack on its channel.
        passed[PATIENCE_VARIABLE] = "86400"
        variables = capturer.environment(passed | self._variables)
        with self._places.output.open("ab") as sink:
            descriptors = {0: stdin, 1: sink.fileno(), 2: sink.fileno()}
            argv = [*map(self._places.fill, scenario.command)]
            try:
                self._follow(Command(argv, variables, scenario.folder, descriptors, capturer.calls))
            except (Failure, PudicaError):
                if not capturer.refusal:
                    raise
            if capturer.refusal:
                raise capturer.refusal

    def _follow(self, command: Command) -> None:
        capturer = self._capturer
        with closing(self.model), Supervisor(command, [capturer, self.model]) as self._program:
            try:
                self._serve() if self._scenario.is_server else self._run_to_end()
            except (KeyboardInterrupt, SystemExit):
                capturer.is_abandoned = True
                raise
            finally:
                self.uncaptured = self._program.exit_codes.keys() - capturer.captured_at_exit

    def _shell(self, command: str, output: Path) -> AbstractContextManager[Supervisor]:
        return shell(
            self._places.fill_shell(command), self._scenario.folder, self._variables, output
        )

    def _wait(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        deadline = self._capturer.clock() + (seconds or self._scenario.seconds)
        while not condition():
            if self._capturer.clock() > deadline:
                return False
            time.sleep(0.005)
        return True

    def _finish_command(self, command: Supervisor, title: str, output: Path) -> None:
        if not self._wait(lambda: command.exit_code is not None or command.finished.is_set()):
            raise Failure(f"{title} did not end within {self._scenario.seconds:g} s", output)
        if command.exit_code != 0:
            raise Failure(f"{title} {ending(command.exit_code or -signal.SIGKILL)}", output)

    def _run_command(self, command: str, title: str, output: Path) -> None:
        with self._shell(command, output) as started:
            self._finish_command(started, title, output)

    def _pids(self) -> list[int]:
        return list(self._program.processes)

    def _check_health(self, expected: int | None = None, stopping: bool = False) -> None:
        """Raise if the program has failed so far. It may have ended with the `expected` status."""
        program = self._program
        if program.error:
            raise Failure(f"the program could not be followed: {program.error}")
        # The launcher's own status, if it could not start the program, is not the program's.
        expected = expected if self._capturer.started else None
        is_free = stopping and expected is None  # a server may answer SIGTERM as it likes
        problem = "" if is_free else wrong_status(program, expected)
        readers = self._capturer.key_readers
        if problem := problem or failed_process(program, readers, expected, stopping):
            raise Failure(problem, self._places.output)

    def _run_to_end(self) -> None:
        self._progress("running the program")
        if not self._wait(self._program.finished.is_set):
            self._capturer.capture_all(self._program, "during")
            seconds = self._scenario.seconds
            raise Failure(f"the program did not end within {seconds:g} s; for a server, use --load")
        self._check_health(self._scenario.expect_status)
        self._prove()

    def _prove(self) -> None:
        if self._scenario.proof:
            self._progress("running the proof")
            self._run_command(self._scenario.proof, "the proof", proof_output(self._places))
            self.proof_succeeded = True

    def _serve(self) -> None:
        scenario = self._scenario
        self._progress("waiting until the program is ready")
        try:
            self._wait_until_ready()
        finally:
            self._check_health()
        self._servers = ServerProcesses(self._program)
        self._capturer.capture_all(self._program, "before")
        if scenario.has_load:
            self._stage(self._drive_load, "after", "the load")
        for number, step in enumerate(scenario.steps, 1):
            self._stage(partial(self._take_step, number), step.name, f'the step "{step.name}"')
        if scenario.proof:
            # The proof may be what first makes the server use its key, so it needs a capture too.
            last = scenario.steps[-1].name if scenario.steps else "after"
            self._stage(self._prove, last, "the proof")
        processes = list(self._program.processes.values())
        self.undumpable = bool(processes) and all(each.refused_dumps for each in processes)
        self._capturer.capture_all(self._program, "crash")
        self._check_health()
        self._progress("stopping the program")
        self._stop()
        self._check_health(scenario.expect_status, stopping=True)

    def _stage(self, work: Callable[[], None], moment: str, title: str) -> None:
        """Do some work with the server, and then capture it."""
        try:
            work()
        finally:
            self._check_health()
        # Give it a moment to clean up after the last client.
        self._wait(lambda: all(map(_is_asleep, self._pids())), 1)
        if not self._capturer.capture_all(self._program, moment):
            self._wait(self._program.finished.is_set, 1)
            self._check_health()
            raise Failure(f"the program ended before it could be captured after {title}")
        if self._servers.have_ended(self._capturer.key_readers):
            raise Failure(f"the server had ended after {title}, and left only other processes")

    def _take_step(self, number: int) -> None:
        step, places = self._scenario.steps[number - 1], self._places
        self._progress(f"running the step {step.name}")
        if places.signature.is_file():
            shutil.copyfile(places.signature, earlier_signature(places, number))
        self._run_command(step.run, f'the step "{step.name}"', step_output(places, number))

    def _stop(self) -> None:
        """End all of the program's processes, with SIGTERM and then with SIGKILL.

        The first process is asked first, as it may want to stop the others itself.
        """
        program = self._program
        for number, everyone in (
            (signal.SIGTERM, False),
            (signal.SIGTERM, True),
            (signal.SIGKILL, True),
        ):
            if not everyone and program.exit_code is not None:
                continue
            for pid in self._pids() if everyone else [program.pid]:
                program.send_signal(number, pid)
            last_try = number == signal.SIGKILL
            if self._wait(program.finished.is_set, None if last_try else STOP_SECONDS):
                return
        raise Failure("the program could not be stopped")

    def _wait_until_ready(self) -> None:
        awake_at = time.monotonic()

        def is_ready() -> bool:
            nonlocal awake_at
            if self._program.finished.is_set():
                raise Failure("the program ended before it was ready", self._places.output)
            if self._scenario.ready:
                with self._shell(self._scenario.ready, Path(os.devnull)) as probe:
                    self._wait(lambda: probe.exit_code is not None)
                    return probe.exit_code == 0
            if not (asleep := all(map(_is_asleep, self._pids()))):
                awake_at = time.monotonic()
            if asleep and sockets.is_listening(self._pids()):
                return True
            return time.monotonic() - awake_at > QUIET_SECONDS

        if not self._wait(is_ready):
            self._capturer.capture_all(self._program, "before")
            raise Failure(f"the program was not ready within {self._scenario.seconds:g} s")

    def _make_handshakes(self) -> None:
        for made in sockets.handshakes(self._pids(), self._scenario.session_secrets):
            self.proven.append(made)

    def _drive_load(self) -> None:
        scenario = self._scenario
        self._progress("driving the load")
        with ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(1))
            handshakes = pool.submit(self._make_handshakes if scenario.handshake else lambda: None)
            load = stack.enter_context(self._shell(scenario.load, self.load_output))

            def is_over() -> bool:
                return handshakes.done() and load.exit_code is not None

            for number in range(CAPTURES_DURING):
                if self._wait(is_over, 0.02 * 5**number) and number:
                    break
                self._capturer.capture_all(self._program, "during")
            self._finish_command(load, "the load command", self.load_output)
            handshakes.result()
        if scenario.handshake and not self.proven:
            raise Failure("no TLS handshake succeeded on a loopback port of the program")
