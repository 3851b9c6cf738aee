"""The report as one HTML page, with no script and nothing to fetch."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined, Template
from markupsafe import Markup

from pudica.reports import comparison, tables, text
from pudica.reports.advice import advice_for
from pudica.reports.causes import causes_of
from pudica.reports.caveats import caveats, left_out, remarks
from pudica.reports.curves import curves_of
from pudica.reports.headline import verdict_reason, verdict_title
from pudica.reports.leaks import leaks_of
from pudica.reports.maps import maps_of
from pudica.reports.plots import plots_of
from pudica.reports.report import Report
from pudica.reports.stacks import module_name, relative
from pudica.reports.verdict import WORST_FIRST, Verdict
from pudica.reports.wording import case_reason
from pudica.targets.host.evidence import Evidence

PAPER_SUFFIX = "_paper"  # of the table that has a paper's findings for another
ATTACKS_PER_TABLE = 5  # what fits across a printed page
_LEAK_NAMES = {
    "tsx_async_abort": "TAA",
    "mds": "MDS",
    "l1tf": "L1TF",
    "gather_data_sampling": "GDS",
}
_MACHINE_NAMES = {"cpu": "CPU", "microcode": "Microcode", "kernel": "Kernel"}


def _tsx_state(machine: Mapping[str, object]) -> str:
    if machine.get("rtm"):
        return "works: a real transaction committed"
    if machine.get("rtm_hidden"):
        return "works, but the model was asked for"
    if machine.get("rtm_listed") or machine.get("rtm_always_aborts"):
        return "present, but every transaction aborts"
    return "absent or switched off" if "rtm" in machine else "not examined"


def _machine_rows(machine: Mapping[str, object]) -> dict[str, object]:
    rows = {title: machine.get(key, "unknown") for key, title in _MACHINE_NAMES.items()}
    rows["TSX"] = _tsx_state(machine)
    if isinstance(leaks := machine.get("vulnerabilities"), dict):
        rows |= {_LEAK_NAMES.get(name, str(name)): state for name, state in leaks.items()}
    for title, wanted in (("Has", True), ("Lacks", False)):
        if names := [n for n, has in machine.items() if has is wanted and not n.startswith("rtm")]:
            rows[title] = ", ".join(names)
    return rows


def _binaries(report: Report) -> dict[tuple[str, str], str]:
    """Return, for each program and hash, the targets that ran it."""
    users = defaultdict(list)
    for case in report.cases:
        if digest := case.details.get("sha256"):
            users[str(case.details.get("program", case.target)), str(digest)].append(case.target)
    return {binary: text.listed(targets) for binary, targets in users.items()}


def _grids(report: Report) -> list[tuple[list[str], dict[str, list[list[int]]]]]:
    """Split the grid of verdicts into tables that fit across a page.

    Each has its attacks, and for each target and attack the numbers of the cases.
    """
    numbers = defaultdict(list)
    for number, case in enumerate(report.cases):
        numbers[case.target, case.attack].append(number)
    attacks = list(dict.fromkeys(attack for _, attack in numbers))
    count = -(-len(attacks) // ATTACKS_PER_TABLE)
    grids = []
    for part in range(count):
        some = attacks[part * len(attacks) // count : (part + 1) * len(attacks) // count]
        rows = {target: [numbers.get((target, a), []) for a in some] for target, _ in numbers}
        grids.append((some, {target: row for target, row in rows.items() if any(row)}))
    return grids


def _overview(report: Report) -> tuple[list[str], dict[str, list[int | None]]]:
    """Return the targets that claim anything, and for each attack the numbers of their cases."""
    numbers = {(case.target, case.attack): number for number, case in enumerate(report.cases)}
    controls = {name for case in report.cases for name in case.controls}
    claiming = (c.target for c in report.cases if c.verdict in (Verdict.PASS, Verdict.FAIL))
    targets = [target for target in dict.fromkeys(claiming) if target not in controls]
    attacks = dict.fromkeys(attack for target, attack in numbers if target in targets)
    if report.command != "run" or len(targets) < 2 or len(attacks) <= ATTACKS_PER_TABLE:
        return [], {}
    return targets, {a: [numbers.get((target, a)) for target in targets] for a in attacks}


def _headline(report: Report) -> str:
    """Return a line on the cases that the verdict rests on."""
    deciding = [case for case in report.cases if case.verdict is report.verdict]
    if report.verdict is not Verdict.PASS:
        return f"{deciding[0].title}: {case_reason(deciding[0])}" if deciding else ""
    attacks = defaultdict(list)
    for case in deciding:
        attacks[case.target].append(case.attack)
    passed = [f"{target} ({text.listed(names)})" for target, names in attacks.items()]
    return f"Passed: {text.listed(passed, '; ', 5)}." if passed else ""


def detail_text(value: object) -> str:
    """Return one of a case's details as text: a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, default=lambda _: "?")


def _as_text(value: object) -> object:
    """Make a value printable. All that the template prints comes here before it is escaped."""
    return value if isinstance(value, Markup) else text.printable(str(value))


HELPERS: list[Callable[..., object]] = [
    *(advice_for, curves_of, detail_text, leaks_of, left_out, maps_of, plots_of),
    *(case_reason, module_name, relative, verdict_reason, verdict_title),
    *(tables.cell_text, tables.columns, tables.text_columns),
    *(text.byte_count, text.counted, text.listed, text.shell_line),
]


@cache
def _template() -> Template:
    folder = files("pudica.reports") / "templates"
    environment = Environment(
        loader=FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for helper in HELPERS:
        environment.globals[helper.__name__] = helper
    return environment.get_template("report.html")


def to_html(report: Report) -> str:
    cases = report.cases
    figures = tables.tables_of(report)
    changes = [t for t in figures if t.name in (comparison.CHANGES, comparison.VERDICTS)]
    by_name = {table.name: table for table in figures}
    papers = {name: by_name[n] for name in by_name if (n := name + PAPER_SUFFIX) in by_name}
    rest = [table for table in figures if table not in (*changes, *papers.values())]
    fixes = dict.fromkeys(advice_for(finding) for case in cases for finding in case.findings)
    ran = Counter(case.evidence for case in cases if case.verdict is not Verdict.SKIPPED)
    return _template().render(
        report=report,
        headline=_headline(report),
        evidence={kind: ran[kind] for kind in Evidence if ran[kind]},
        overview=_overview(report),
        grids=_grids(report),
        cases=sorted(enumerate(cases), key=lambda pair: WORST_FIRST.index(pair[1].verdict)),
        causes=causes_of(report),
        caveats=caveats(report),
        remarks=remarks(report),
        changes=changes,
        figures=sorted(rest, key=lambda table: not (plots_of(table) or curves_of(table))),
        papers=papers,
        fixes=list(fixes),
        machine=_machine_rows(report.machine),
        binaries=_binaries(report),
    )
