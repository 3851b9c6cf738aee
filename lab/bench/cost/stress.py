"""stress-ng's methods for memory, at a size inside the caches and one past SGX's (figure 4)."""

import mmap
import re
import time
from contextlib import suppress
from functools import partial

from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.cost.launcher import on_cpus
from pudica.lab.bench.cost.stage import PATIENCE_SECONDS, BenchSide, Stage
from pudica.lab.bench.cost.trials import CostTrial, Sample, settle

SIZES_KIB = SMALL_KIB, LARGE_KIB = 4 << 10, 128 << 10
ROUND_SECONDS = 9
# The bogo operations of a turn at each size: a few hundredths of a second at the small one, and at
# least one pass over the large one. The work is fixed, as stress-ng's timer has whole seconds.
METHODS = {
    "read64": (512, 1024),
    "gray": (4096, 32768),
    "incdec": (6144, 32768),
    "rand-sum": (128, 512),
    "move-inv": (1536, 4096),
    "swap": (32, 128),
    "modulo-x": (12288, 32768),
    "walk-1a": (96, 128),
}
# Its bogo operations, three times, and the operations for each second of real time.
_METRICS = re.compile(r"\] vm +(\d+)(?: +[\d.]+){3} +(\d+\.\d+) ")
_MEMORY_ERRORS = re.compile(r"detected \d+ (?:memory|bit) error")


def _warm_pages(kib: int) -> None:
    """Touch and free memory, which the kernel then hands out first.

    A hypervisor takes back what a guest has left free. Getting that again can take longer than
    the method, and it would fall on whichever side came first.
    """
    with mmap.mmap(-1, 1280 * kib, flags=mmap.MAP_PRIVATE) as memory:  # a quarter more
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)


def _turn(stage: Stage, side: BenchSide, program: str, method: str, kib: int, work: int) -> Sample:
    # A launcher may swallow the output, or show the workload other files. Either copy will do.
    log = stage.folder / "stress-ng.log"
    log.unlink(missing_ok=True)
    argv = [program, "--vm=1", f"--vm-method={method}", f"--vm-bytes={kib}k", f"--vm-ops={work}"]
    # Left alone, it gives random advice, and read64 reads pages that were never touched.
    argv += ["--vm-keep", "--vm-madvise=hugepage", "--page-in", "--verify", "--metrics-brief"]
    argv += [f"--timeout={PATIENCE_SECONDS}", f"--log-file={log}", "--temp-path=/tmp"]
    with on_cpus(stage.workload_cpus):  # each CPU keeps some free pages to itself
        _warm_pages(kib)
    mark, started = stage.meter.mark(), time.monotonic()
    with stage.start(side, argv) as workload:

        def told() -> str:
            with suppress(FileNotFoundError):
                return workload.output() + log.read_text(errors="replace")
            return workload.output()

        def metrics() -> re.Match[str] | None:
            return None if workload.status is None else _METRICS.search(told())

        try:
            found = workload.wait_for(metrics, PATIENCE_SECONDS)
        finally:
            if _MEMORY_ERRORS.search(told()):
                raise WrongResultError(f"stress-ng's {method} read other than it had written")
        joules, elapsed = stage.meter.joules_since(mark), time.monotonic() - started
        done, rate = int(found[1]), float(found[2])
        if done < work or not rate:
            raise workload.failure(f"did {done} of {work} operations of {method}")
        if done / rate > 1.1 * elapsed:
            raise workload.failure("has a clock that disagrees with ours")
    return Sample(done, done / rate, joules, untimed=elapsed - done / rate)


def stress_trials(stage: Stage, program: str) -> list[CostTrial]:
    """Time every method at both sizes. Each turn is a launch, whose own time is not counted."""
    trials = [
        CostTrial(
            {"workload": f"stress-ng {method}", "kib": kib},
            {side: partial(_turn, stage, side, program, method, kib, work) for side in stage.sides},
        )
        for method, works in METHODS.items()
        for kib, work in zip(SIZES_KIB, works, strict=True)
    ]
    settle(trials, stage.plan.rounds, ROUND_SECONDS)
    return trials
