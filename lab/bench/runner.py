"""Runs the parts of the benchmark, and judges each."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

from pudica.lab.bench import https, neighbour, operations, soak
from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.baseline import RATIOS, Baseline
from pudica.lab.bench.figures import Figures, Ratio
from pudica.lab.bench.plan import BenchPlan
from pudica.lab.verdicts.measurements import judge_baseline, judge_part
from pudica.lab.verdicts.rule import Judgement, skipped
from pudica.lab.verdicts.run import judge_run
from pudica.reports.report import Case, Report
from pudica.targets.host.compiling import MissingPackageError
from pudica.targets.host.evidence import Evidence
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import PudicaError

PARTS: Mapping[str, Callable[[BenchPlan], Figures]] = {
    "sizes": operations.by_key_size,
    "threads": operations.by_threads,
    "splits": operations.by_splits,
    "https": https.over_https,
    "neighbour": neighbour.beside_other_work,
    "soak": soak.soak,
}
LIMITS = "right answers and the baseline, not the goals, and no protection"


def _goals_met(ratios: Sequence[Ratio]) -> str:
    met = [ratio.meets_goal for ratio in ratios if ratio.goal is not None]
    return f"; goals met: {sum(met)} of {len(met)}" if met else ""


def _run_part(plan: BenchPlan, part: str) -> tuple[Judgement, Figures]:
    figures, problem = Figures(), ""
    if plan.subject.lacks:
        return skipped(plan.subject.lacks), figures
    try:
        figures = PARTS[part](plan)
    except MissingPackageError as error:
        return skipped(str(error)), figures
    except WrongResultError as error:
        figures.failure = str(error)
    except (PudicaError, OSError) as error:
        problem = str(error)
    goals = _goals_met(figures.ratios)
    return judge_part(figures.operations, figures.failure, problem, goals), figures


def _notes(plan: BenchPlan) -> list[str]:
    notes = [f"Not measured: {each.name}, as {each.lacks}." for each in plan.everyone if each.lacks]
    twin = "peapods-notsx is the service without its transactions: no protection, and no aborts."
    return [twin, *notes]


def run_bench(
    plan: BenchPlan,
    parts: Sequence[str],
    named: bool = True,
    baseline: Baseline | None = None,
    checkpoint: Callable[[Report], None] = lambda _: None,
) -> Report:
    """Run the parts in turn, and return their report, held against `baseline` if there is one.

    Parts that were `named` may not be skipped. `checkpoint` gets the report before each part.
    """
    cases: list[Case] = []
    tables: list[Table] = []
    ratios: list[tuple[str, Ratio]] = []

    def so_far() -> Report:
        verdict, reason = judge_run(cases, named)
        rows: list[Row] = [{"part": part, **ratio.row()} for part, ratio in ratios]
        note = "Each is taken round by round. Low and high are the quartiles."
        return Report(
            "bench",
            verdict,
            reason + _goals_met([ratio for _, ratio in ratios]),
            asdict(plan.machine),
            cases.copy(),
            notes=_notes(plan),
            tables=[*tables, Table(RATIOS, "Ratios", rows, note)] if rows else tables.copy(),
            unfinished=[*parts[len(cases) :]],
        )

    for number, part in enumerate(parts, 1):
        checkpoint(so_far())
        plan.progress(f"[{number}/{len(parts)}] {part}")
        started = time.monotonic()
        (verdict, reason), figures = _run_part(plan, part)
        head = plan.subject.name, part, verdict, Evidence.NATIVE, reason
        seconds = round(time.monotonic() - started, 1)
        cases.append(Case(*head, figures.operations, limits=LIMITS, seconds=seconds))
        tables += figures.tables
        ratios += [(part, ratio) for ratio in figures.ratios]
    if baseline:
        measured = [ratio for _, ratio in ratios]
        verdict, reason = judge_baseline(baseline.trends(measured), baseline.lacking(measured))
        cases.append(Case(plan.subject.name, "baseline", verdict, Evidence.NATIVE, reason))
        tables.append(baseline.table(measured))
    return so_far()
