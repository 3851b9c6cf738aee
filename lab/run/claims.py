"""Which attacks a target says that it resists, and which of those a run leaves out."""

from collections.abc import Sequence

from pudica.attacks.base import Attack
from pudica.lab.run.catalogue import all_attacks
from pudica.reports.report import Claim
from pudica.targets.base import Target


def claim_name(target: Target, attack: Attack) -> str:
    """Return the name by which the target knows the attack.

    An outside attack can stand in for another.
    """
    return attack.name if attack.name in target.claims else attack.like or attack.name


def claims_left_out(targets: Sequence[Target], attacks: Sequence[Attack]) -> list[Claim]:
    """Return the cases that `targets` claim, in any variant, and that `attacks` do not make."""
    chosen = {attack.name for attack in attacks}
    others = [attack for name, attack in all_attacks().items() if name not in chosen]
    return [
        Claim(target.name, attack.name)
        for target in targets
        for attack in others
        if (variant := target.variant_for(attack.needs))
        and claim_name(variant, attack) in variant.claims
    ]
