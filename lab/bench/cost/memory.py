"""The part `memory`: the sweep, stress-ng's methods, and the sweep on the modelled processors."""

from pudica.lab.bench.cost import study
from pudica.lab.bench.cost.simulated import simulated_table
from pudica.lab.bench.cost.stage import staged
from pudica.lab.bench.cost.stress import stress_trials
from pudica.lab.bench.cost.sweep import sweep_trials
from pudica.lab.bench.cost.trials import kept_note
from pudica.lab.bench.figures import Figures
from pudica.lab.bench.plan import BenchPlan
from pudica.lab.bench.programs import find_program
from pudica.validators.common.table import Table


def memory_costs(plan: BenchPlan) -> Figures:
    """Measure reads and writes of memory on each side."""
    stress_ng, figures = find_program("stress-ng", "stress-ng"), Figures()
    with staged(plan) as stage:
        plan.progress("reads and writes, by size")
        trials = sweep_trials(stage)
        plan.progress("stress-ng")
        trials += stress_trials(stage, stress_ng)
    figures.operations = len(stage.sides) * sum(each.rounds for each in trials)  # one answer a turn
    rows = [each.row(plan, figures) for each in trials]
    note = (
        "An operation is an access of 8 bytes, or one of stress-ng's bogo operations. A random "
        f"read waits for the one before it. {kept_note(plan, trials)} "
        f"{stage.meter.note}"
    )
    figures.tables += [Table("memory", "Memory", rows, note), study.beside("memory", rows)]
    plan.progress("the modelled processors")
    figures.tables.append(simulated_table())
    return figures
