"""The pytest plugin. Every pytest run loads this file, so it loads the lab only when asked."""

from collections.abc import Generator
from traceback import format_exc
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable

    from pudica.reports.report import Report

# A test's reports, as JSON. They travel to the controlling process on its TestReport.
RESULTS = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("pudica").addoption
    add("--pudica", action="store_true", help="Add the lab's quick cases as tests.")
    add("--pudica-all", action="store_true", help="Add every case.")
    for name in ("target", "attack"):
        text = f"Add the cases of this {name}. Repeatable."
        add(f"--pudica-{name}", action="append", default=[], metavar="NAME", help=text)
    add("--pudica-require", choices=["native"], help="Pass only on evidence from the real CPU.")
    add("--pudica-bits", type=int, default=2048, metavar="N", help="Key size.")
    add("--pudica-seed", type=int, metavar="N", help="For attack timing and injected aborts.")
    add("--pudica-out", metavar="DIR", help="Write one report of all cases and checks into DIR.")


def pytest_configure(config: pytest.Config) -> None:
    """Register the lab's cases and the gatherer of the report, if the options ask for them."""
    config.addinivalue_line("markers", "pudica: one of the lab's cases")
    options = config.option
    named = options.pudica_all or options.pudica_target or options.pudica_attack
    wanted = bool(options.pudica or named or options.pudica_require)
    if not (wanted or options.pudica_out):
        return
    from pudica.lab.plugin.cases import Cases
    from pudica.lab.plugin.gathering import Gatherer

    if cases := Cases(config) if wanted else None:
        config.pluginmanager.register(cases)
    if not (hasattr(config, "workerinput") or options.collectonly or options.help):
        config.pluginmanager.register(Gatherer(config, cases))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Move a test's results onto its TestReport, which travels to the controlling process."""
    report = yield
    uses_fixture = "assert_no_key" in getattr(item, "fixturenames", ())
    if RESULTS in item.stash or uses_fixture:
        vars(report)["pudica"], item.stash[RESULTS] = item.stash.get(RESULTS, []), []
    return report


@pytest.fixture
def assert_no_key(request: pytest.FixtureRequest) -> "Callable[..., Report]":
    """Takes the arguments of `pudica.lab.api.check`, and fails the test unless that passes."""
    from pudica.lab import api
    from pudica.lab.plugin.cases import hand_in
    from pudica.reports.terminal import report_text

    request.node.stash.setdefault(RESULTS, [])  # a test may ask for the fixture as it runs

    def run_check(*arguments: Any, **options: Any) -> "Report":
        try:
            report = api.check(*arguments, **options)
        except (Exception, pytest.fail.Exception) as error:  # pytest-timeout raises the latter
            # pytest's traceback would print the arguments of every frame, and so keys.
            cause = error if isinstance(error, api.PudicaError) else format_exc()
            raise pytest.fail.Exception(f"pudica: {cause}", pytrace=False) from None
        hand_in(request.node, report)
        if not report.has_passed:
            pytest.fail(report_text(report), pytrace=False)
        return report

    return run_check
