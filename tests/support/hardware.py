"""`pytest --hardware`: says what became of each test that only a machine with RTM can run."""

import pytest

from pudica.targets.host.machine import this_machine

NOT_RUN, INCONCLUSIVE = "not run", 3


class HardwareTests:
    def __init__(self):
        self.outcomes = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items):
        for item in items:
            if any("rtm" in marker.args for marker in item.iter_markers("needs")):
                self.outcomes[item.nodeid] = NOT_RUN

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self):
        """Without RTM, the rest would only repeat the ordinary tests."""
        return True if this_machine().lacks("rtm") else None

    def pytest_runtest_logreport(self, report):
        if report.nodeid in self.outcomes and (report.when == "call" or not report.passed):
            self.outcomes[report.nodeid] = report.outcome

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session):
        if this_machine().lacks("rtm"):
            session.exitstatus = INCONCLUSIVE
        elif set(self.outcomes.values()) != {"passed"}:
            session.exitstatus = session.exitstatus or INCONCLUSIVE

    def pytest_terminal_summary(self, terminalreporter):
        machine, write = this_machine(), terminalreporter.write_line
        terminalreporter.section("hardware-only tests")
        for test, outcome in self.outcomes.items():
            write(f"{outcome:8} {test}")
        passed = list(self.outcomes.values()).count("passed")
        write(f"{passed} of {len(self.outcomes)} passed on {machine.cpu}, {machine.microcode}")
        write(machine.lacks("rtm") or f"TAA: {machine.vulnerabilities['tsx_async_abort']}")
