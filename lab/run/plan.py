"""From what the user asked for to the targets, attacks and settings of a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pudica.attacks.base import Attack
from pudica.lab.run.catalogue import all_attacks, all_targets, pick
from pudica.lab.run.claims import claims_left_out
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.reports.report import Report
from pudica.targets.base import Capability, Target
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.wrapping import check_key_size
from pudica.targets.protocol.limits import DEFAULT_READS, MAX_JOBS, MAX_SPLITS
from pudica.validators.errors import InputError


@dataclass(frozen=True)
class RunPlan:
    """The targets, attacks and settings of one run."""

    targets: list[Target]
    attacks: list[Attack]
    settings: Settings
    notes: list[str]  # on what it leaves out
    slow_targets: list[Target] = field(default_factory=list)  # that it leaves out

    def run(
        self,
        progress: Callable[[str], None] = lambda _: None,
        checkpoint: Callable[[Report], None] = lambda _: None,
    ) -> Report:
        """Carry out the plan, and return the report, with the notes on what was left out."""

        def noted(report: Report) -> Report:
            not_run = report.not_run + claims_left_out(self.slow_targets, attacks=[])
            return replace(report, notes=self.notes + report.notes, not_run=not_run)

        runner = Runner(self.settings, None, progress, lambda report: checkpoint(noted(report)))
        return noted(runner.run(self.targets, self.attacks))


def _names(attacks: Sequence[Attack]) -> str:
    return ", ".join(attack.name for attack in attacks)


def _applies(attack: Attack, targets: Sequence[Target]) -> bool:
    return any(target.variant_for(attack.needs) for target in targets)


def _comes_along(target: Target, attacks: Sequence[str]) -> bool:
    """Whether a slow target joins named attacks. One that cannot run must not spoil their pass."""
    return any(not target.lacks(this_machine(), attack) for attack in attacks)


def _named_attacks(
    targets: Sequence[Target], names: Sequence[str]
) -> tuple[list[Attack], list[str]]:
    known = all_attacks()
    chosen = pick(known, names, "attack")
    others = [each for each in known.values() if each not in chosen and _applies(each, targets)]
    return chosen, [f"Not run: {_names(others)}."] if others else []


def _default_attacks(
    targets: Sequence[Target], by_name: bool, everything: bool, native: bool
) -> tuple[list[Attack], list[str]]:
    fitting = [attack for attack in all_attacks().values() if _applies(attack, targets)]
    modelled = [attack for attack in fitting if native and attack.only_in_model]
    possible = [attack for attack in fitting if attack not in modelled]
    chosen = [attack for attack in possible if attack.quick or everything]
    # A target that no quick attack applies to gets the slow ones when it is named.
    if by_name and not all(any(_applies(each, [one]) for each in chosen) for one in targets):
        chosen = possible
    notes = []
    if slow := [attack for attack in possible if attack not in chosen]:
        guest = any(Capability.GUEST in attack.needs for attack in slow)
        how = "builds a guest once, and runs them" if guest else "runs them"
        notes.append(f"Not run: {_names(slow)}. `pudica run --all` {how}.")
    if modelled:
        notes.append(
            f"Not run, as native evidence was required: {_names(modelled)}, which only the "
            "model can do. A run without `--require native` covers that."
        )
    return chosen, notes


def make_plan(
    targets: Sequence[str] = (),
    attacks: Sequence[str] = (),
    everything: bool = False,
    native: bool = False,
    bits: int = Settings.bits,
    splits: int | None = None,
    reads: int = DEFAULT_READS,
    seed: int | None = None,
    jobs: int | None = 1,
) -> RunPlan:
    """Return the plan for these names and choices, or raise InputError.

    Without names, it has the quick attacks, and every quick target that is not only a control; with
    `everything`, the slow ones too. With `jobs` of None, the machine decides how many run at once.
    """
    check_key_size(bits)
    if splits is not None and not 1 <= splits <= MAX_SPLITS:
        raise InputError(f"splits is from 1 to {MAX_SPLITS}, not {splits}")
    if jobs is not None and (type(jobs) is not int or not 1 <= jobs <= MAX_JOBS):
        raise InputError(f"jobs is a whole number from 1 to {MAX_JOBS}, not {jobs!r}")
    known = all_targets()
    chosen_targets = pick(known, targets, "target") or [
        target for target in known.values() if not target.control_only
    ]
    named = bool(targets or attacks or everything)
    slow_targets = [
        target
        for target in chosen_targets
        if target.slow and not (targets or everything or _comes_along(target, attacks))
    ]
    chosen_targets = [target for target in chosen_targets if target not in slow_targets]
    chosen_attacks, notes = (
        _named_attacks(chosen_targets, attacks)
        if attacks
        else _default_attacks(chosen_targets, bool(targets), everything, native)
    )
    if not any(_applies(attack, chosen_targets) for attack in chosen_attacks):
        only_modelled = native and not attacks and notes
        raise InputError(
            notes[-1] if only_modelled else "none of these attacks applies to any of these targets"
        )
    settings = Settings(bits, splits, reads, named=named, require_native=native, jobs=jobs)
    settings = settings if seed is None else replace(settings, seed=seed)
    return RunPlan(chosen_targets, chosen_attacks, settings, notes, slow_targets)
