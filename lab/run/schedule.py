"""Which cases run side by side, in what order, and how many at once."""

import sys
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence

from pudica.lab.run.observer import Observer, is_own
from pudica.lab.run.outcome import Outcome
from pudica.lab.run.tasks import Task
from pudica.lab.run.workers import Lost, Progress, Workers
from pudica.targets.host.capacity import usable_cores, usable_memory
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine

# The lab with a guest, its emulator and an image of its RAM; or with the traces of a sweep.
MEMORY_PER_JOB = 1280 << 20
# Rough seconds for a case that finds nothing, under the model. They decide only the order.
SECONDS = {
    "tamper": 45,
    "sweep": 45,
    "devmem": 25,
    "eviction": 20,
    "residue": 20,
    "kdump": 16,
    "cold-boot": 6,
    "register-log": 6,
    "over-read": 4,
    "ciphertext-watch": 4,
    "memory-forge": 3,
    "memory-replay": 3,
    "context-forge": 3,
    "channel": 3,
    "context-read": 2,
    "bus-read": 2,
    "page-trace": 2,
    "core-dump": 2,
    "live-read": 2,
}
SECONDS_OF_A_SLOW_TARGET = 15  # at least
SHARE_UNTIL_A_LEAK = 0.3
LONGEST_TEMPORARY = 56  # with a worker's folder and a service's, a socket's path has 107 bytes


def needs_quiet(task: Task, machine: Machine) -> bool:
    """Whether other cases would disturb this one, or it them.

    Cache loads need the other core. A neighbour aborts real transactions, and a control must meet
    the same conditions as its case, so with RTM no native case has company. An extension may rely
    on its process's state, or on a fixed port.
    """
    # Not the case's evidence, which is `model` also where only protection keys are modelled.
    on_rtm = machine.rtm and task.target.evidence(machine) is Evidence.NATIVE
    return bool(task.attack.loads) or on_rtm or not is_own(task.target, task.attack)


def _likely_seconds(task: Task) -> float:
    runs_whole = task.is_claimed or task.evidence is Evidence.NATIVE
    seconds = max(
        SECONDS.get(task.attack.name, 1), SECONDS_OF_A_SLOW_TARGET if task.target.slow else 0
    )
    return seconds * (1 if runs_whole else SHARE_UNTIL_A_LEAK)


def job_count(wanted: int | None) -> int:
    """Return how many cases run at once: as wanted, or else what the cores and memory allow."""
    if wanted:
        return wanted
    # A fork would keep for ever the locks that other threads hold at that moment.
    if len(sys._current_frames()) > 1:
        return 1
    if len(tempfile.gettempdirb()) > LONGEST_TEMPORARY:
        return 1
    return max(min(usable_cores(), usable_memory() // MEMORY_PER_JOB), 1)


def observe_all(
    tasks: Sequence[Task],
    observer: Observer,
    jobs: int | None,
    announce: Callable[[Task], None],
    progress: Progress,
) -> Generator[tuple[Task, Outcome], None, None]:
    """Yield each task with its outcome, as they finish. `announce` hears of each as it starts.

    Those that can have company go first, the longest first, in `jobs` workers. The others follow
    in the given order, in this process, when no worker is left.
    """
    shared = [task for task in tasks if not needs_quiet(task, observer.machine)]
    if (count := min(job_count(jobs), len(shared))) > 1:
        shared.sort(key=_likely_seconds, reverse=True)
        yield from _side_by_side(shared, observer, count, announce, progress)
        tasks = [task for task in tasks if task not in shared]
    for task in tasks:
        announce(task)
        yield task, observer.observe(task.target, task.attack, task.proofs)


def _side_by_side(
    tasks: Sequence[Task],
    observer: Observer,
    jobs: int,
    announce: Callable[[Task], None],
    progress: Progress,
) -> Iterator[tuple[Task, Outcome]]:
    # Pages that need no second opinion again, which the workers pass on to each other.
    # Asking for them makes the keys and their search before the fork, so that all have the same.
    cleared = [observer.cleared_pages(task.attack) for task in tasks]

    def starting() -> Iterator[tuple[int, set[int]]]:
        for number, task in enumerate(tasks):
            announce(task)
            yield number, cleared[number]

    def work(job: tuple[int, set[int]], say: Progress) -> tuple[Outcome, set[int]]:
        number, elsewhere = job
        task = tasks[number]
        cleared[number] |= elsewhere
        return observer.observe(task.target, task.attack, task.proofs, say), cleared[number]

    with Workers(jobs, work, progress) as workers:
        for (number, _), result in workers.results(starting()):
            if isinstance(result, Lost):
                yield tasks[number], Outcome(problems=[f"the lab's worker {result.how}"])
            else:
                cleared[number] |= result[1]
                yield tasks[number], result[0]
