"""Checking a program within the test's own process, which is quicker than the command."""

from pudica.lab.check.checker import check_program
from pudica.lab.inputs.scenario import Scenario


def cases_of(*command, **options):
    """Return the cases of a check by their moments."""
    report = check_program(Scenario([*map(str, command)], **options))
    return {case.attack: case for case in report.cases}


def case_of(*command, **options):
    """Return the only case of a program that runs to its end."""
    (case,) = cases_of(*command, **options).values()
    return case


def gaps_of(case):
    return [gap.reason for gap in case.gaps if not gap.harmless]
