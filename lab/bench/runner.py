"""Runs the parts of the benchmark, and judges each."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

from pudica.lab.bench import https, neighbour, operations, soak, xomos
from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.baseline import Baseline
from pudica.lab.bench.cost import memory, peer, pubsub, redis
from pudica.lab.bench.cost.launcher import UnusableLauncherError
from pudica.lab.bench.cost.rows import COST_PARTS
from pudica.lab.bench.cost.setup import setup_of
from pudica.lab.bench.figures import Figures
from pudica.lab.bench.goals import Goal, goals_met
from pudica.lab.bench.plan import BenchPlan
from pudica.lab.bench.results import Results
from pudica.lab.verdicts.measurements import judge_baseline, judge_part
from pudica.lab.verdicts.rule import Judgement, skipped
from pudica.lab.verdicts.run import judge_run
from pudica.reports.report import Case, Report
from pudica.targets.host.compiling import MissingPackageError
from pudica.targets.host.evidence import Evidence
from pudica.validators.common.table import Table
from pudica.validators.errors import PudicaError


class _Part(NamedTuple):
    measure: Callable[[BenchPlan], Figures]
    goals: Callable[[BenchPlan], list[Goal]] = lambda _: []
    modelled: str = ""  # its target, if that is a modelled processor and nothing is timed


PARTS: Mapping[str, _Part] = {
    "sizes": _Part(operations.by_key_size, operations.size_goals),
    "threads": _Part(operations.by_threads, operations.thread_goals),
    "splits": _Part(operations.by_splits, operations.split_goals),
    "https": _Part(https.over_https, https.https_goals),
    "neighbour": _Part(neighbour.beside_other_work),
    "soak": _Part(soak.soak),
    "xomos": _Part(xomos.xomos_costs, modelled="xom"),
    "memory": _Part(memory.memory_costs),
    "redis": _Part(redis.redis_costs, peer.generator_goals),
    "pubsub": _Part(pubsub.pubsub_costs),
}
LIMITS = "right answers and the baseline, not the goals, and no protection"


def _times_service(part: str) -> bool:
    return not PARTS[part].modelled and part not in COST_PARTS


def _target(plan: BenchPlan, parts: Sequence[str]) -> str:
    """Return the name of what these parts time."""
    if any(part not in COST_PARTS for part in parts):
        return plan.subject.name
    return plan.launcher.name if plan.launcher else "plain"


def _run_part(plan: BenchPlan, part: str, goals: Sequence[Goal]) -> tuple[Judgement, Figures]:
    figures, problem = Figures(), ""
    if _times_service(part) and plan.subject.lacks:
        return skipped(plan.subject.lacks), figures
    try:
        figures = PARTS[part].measure(plan)
    except MissingPackageError as error:
        return skipped(str(error)), figures
    except UnusableLauncherError:
        raise
    except WrongResultError as error:
        figures.failure = str(error)
    except (PudicaError, OSError) as error:
        problem = str(error)
    met = goals_met([goal.standing(figures.ratios) for goal in goals])
    return judge_part(figures.operations, figures.failure, problem, met), figures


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
    goals = {part: PARTS[part].goals(plan) for part in parts}
    results = Results(plan.machine, goals)
    notes = _notes(plan) if any(map(_times_service, parts)) else []
    if plan.launcher:
        notes.append("A launcher's cost says nothing of whether it protects anything.")
    against_baseline: list[Table] = []

    def so_far() -> Report:
        verdict, reason = judge_run(cases, named)
        return Report(
            "bench",
            verdict,
            reason + goals_met([standing for _, standing in results.standings()]),
            asdict(plan.machine),
            cases.copy(),
            notes=notes,
            tables=results.tables(against_baseline),
            unfinished=[*parts[len(cases) :]],
        )

    for number, part in enumerate(parts, 1):
        checkpoint(so_far())
        plan.progress(f"[{number}/{len(parts)}] {part}")
        started = time.monotonic()
        (verdict, reason), figures = _run_part(plan, part, goals[part])
        seconds = round(time.monotonic() - started, 1)
        case = Case(
            _target(plan, [part]), part, verdict, Evidence.NATIVE, reason, figures.operations
        )
        if target := PARTS[part].modelled:
            details: dict[str, object] = {"processor": "model"}
            case = replace(case, target=target, evidence=Evidence.MODEL, details=details)
        if part in COST_PARTS:
            case = replace(case, details=setup_of(part, plan.launcher, plan.loopback))
        cases.append(replace(case, limits=LIMITS, seconds=seconds))
        results.figures[part] = figures
    if baseline:
        measured = [ratio for each in results.figures.values() for ratio in each.ratios]
        verdict, reason = judge_baseline(baseline.trends(measured), baseline.lacking(measured))
        cases.append(Case(_target(plan, parts), "baseline", verdict, Evidence.NATIVE, reason))
        against_baseline.append(baseline.table(measured))
    return so_far()
