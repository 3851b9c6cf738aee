"""The lab's cases as tests. Each brings its controls along, so any worker can run any of them."""

import socket
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pytest

from pudica.lab.plugin import RESULTS
from pudica.lab.plugin.machine_lock import MachineLock
from pudica.lab.run.plan import make_plan
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.lab.verdicts.merging import is_sound_part
from pudica.reports.json_file import to_json
from pudica.reports.report import Report
from pudica.reports.terminal import report_text
from pudica.validators.errors import PudicaError

PREFIX, TIMING = "pudica", "throughput"


def case_test_id(target: str, attack: str) -> str:
    """Return pytest's node id for one of the lab's cases."""
    return f"{PREFIX}::{target}/{attack}"


def hand_in(item: pytest.Item, report: Report) -> None:
    """Add a report to the test's results, marked with the name of this host."""
    report = replace(report, machine=report.machine | {"host": socket.gethostname()})
    item.stash.setdefault(RESULTS, []).append(to_json(report))


class CaseItem(pytest.Item):
    """A test that runs one of the lab's cases with its controls, or the timing."""

    def __init__(self, *, job: Callable[[], Report], settings: Settings, **options: Any) -> None:
        super().__init__(**options)
        self._job, self._settings = job, settings
        self.add_marker("pudica")

    def runtest(self) -> None:
        report = self._job()
        hand_in(self, report)
        if not is_sound_part(report, self._settings.require_native):
            pytest.fail(f"{report.verdict}: {report.reason}\n\n{report_text(report)}", False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, PudicaError | pytest.fail.Exception):
            return str(excinfo.value)
        return excinfo.getrepr(style="native")  # the other styles print arguments, and so keys

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class CaseCollector(pytest.Collector):
    """The node under which pytest collects the lab's tests."""

    cases: "Cases"

    def collect(self) -> Iterator[CaseItem]:
        for name, job in self.cases.jobs.items():
            yield CaseItem.from_parent(self, name=name, job=job, settings=self.cases.plan.settings)


class Cases:
    """The plugin that adds a test for each planned case, and one for the timing.

    The list of tests depends on nothing of the machine, as xdist needs of its hosts.
    """

    def __init__(self, config: pytest.Config) -> None:
        options, shared = config.option, getattr(config, "workerinput", {})
        try:
            self.plan = plan = make_plan(
                options.pudica_target,
                options.pudica_attack,
                options.pudica_all,
                options.pudica_require is not None,
                options.pudica_bits,
                seed=shared.get("pudica_seed", options.pudica_seed),
            )
        except PudicaError as error:
            raise pytest.UsageError(f"pudica: {error}") from None
        untimed = replace(plan.settings, throughput=False)
        self.jobs: dict[str, Callable[[], Report]] = {
            f"{target.name}/{attack.name}": partial(
                lambda target, attack: Runner(untimed).run([target], [attack]), target, attack
            )
            for target, attack in product(plan.targets, plan.attacks)
            if target.variant_for(attack.needs)
        }
        self.jobs[TIMING] = lambda: Runner(untimed).measure(plan.targets, plan.attacks)
        self._lock = MachineLock(shared["testrunuid"]) if shared else None

    @property
    def test_ids(self) -> list[str]:
        return [f"{PREFIX}::{name}" for name in self.jobs]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Give an xdist worker the run's seed."""
        node.workerinput["pudica_seed"] = self.plan.settings.seed

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Add the lab's tests to what the session collects."""
        report = yield
        if isinstance(collector, pytest.Session):
            node = CaseCollector.from_parent(collector, name=PREFIX, nodeid=PREFIX)
            node.cases = self
            report.result.append(node)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Hold the machine's lock during a test, alone for the timing.

        The user's own tests take the lock too.
        """
        alone = isinstance(item, CaseItem) and item.name == TIMING
        with self._lock.held(alone) if self._lock else nullcontext():
            return (yield)

    def pytest_unconfigure(self) -> None:
        if self._lock:
            self._lock.close()
