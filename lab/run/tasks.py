"""Pairs targets with attacks, and brings their controls along."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from pudica.attacks.base import Attack
from pudica.lab.run.claims import claim_name
from pudica.targets.base import Target
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.validators.errors import InputError

Name = tuple[str, str]  # of a target, and of an attack
MISSING = "(missing)"  # the name of a control that a target should have, and has not


@dataclass(frozen=True, eq=False)
class Task:
    """A case, with all that is known of it before it runs."""

    target: Target
    attack: Attack
    evidence: Evidence
    lacks: str  # what keeps this machine from running it
    controls: Mapping[
        str, Sequence[str]
    ]  # each one's name, and the aims through which it must leak
    proofs: Sequence[str]  # those aims, if it is a control itself

    @property
    def name(self) -> Name:
        return self.target.name, self.attack.name

    @property
    def is_claimed(self) -> bool:
        """Whether the target says that it resists the attack."""
        return claim_name(self.target, self.attack) in self.target.claims


def make_tasks(
    targets: Sequence[Target],
    attacks: Sequence[Attack],
    machine: Machine,
    progress: Callable[[str], None],
) -> list[Task]:
    """Build what the cases and their controls need, and return them in the report's order."""
    pairs: dict[Name, tuple[Target, Attack]] = {}

    def add(target: Target, attack: Attack) -> None:
        if not _lacks(target, attack, machine):
            target.prepare(machine, progress)
        pairs[target.name, attack.name] = target, attack

    for listed, attack in product(targets, attacks):
        if target := listed.variant_for(attack.needs):
            add(target, attack)  # first, as its controls can depend on what it builds
            for control, _ in _controls(target, attack, machine):
                if control:
                    add(control, attack)
    if not pairs:
        raise InputError("none of these attacks applies to any of these targets")

    rows = list(dict.fromkeys(target for target, _ in pairs))
    names = sorted(pairs, key=lambda name: (rows.index(name[0]), pairs[name][1].order))
    controls = {
        name: {
            each.name if each else MISSING: aims for each, aims in _controls(*pairs[name], machine)
        }
        for name in names
    }
    proofs = {(each, name[1]): aims for name in names for each, aims in controls[name].items()}
    return [
        Task(
            *pairs[name],
            _evidence(*pairs[name], machine),
            _lacks(*pairs[name], machine),
            controls[name],
            proofs.get(name, ()),
        )
        for name in names
    ]


def _lacks(target: Target, attack: Attack, machine: Machine) -> str:
    return target.lacks(machine, claim_name(target, attack))


def _evidence(target: Target, attack: Attack, machine: Machine) -> Evidence:
    if attack.only_in_model or target.models_keys(machine, attack.needs):
        return Evidence.MODEL
    return target.evidence(machine)


def _controls(
    target: Target, attack: Attack, machine: Machine
) -> list[tuple[Target | None, Sequence[str]]]:
    """Return the case's controls, each with the aims through which it must leak."""
    if (claim := claim_name(target, attack)) not in target.claims:
        return []
    controls: list[tuple[Target | None, Sequence[str]]] = [
        (target.other_twins.get(claim, target.twin), attack.proofs)
    ]
    if target.models_transactions(machine):
        controls.append((target.unwiped, attack.aims[:1]))
    if attack.guarded and target.models_keys(machine, attack.needs):
        controls.append((target.unguarded, attack.guarded))
    return controls
