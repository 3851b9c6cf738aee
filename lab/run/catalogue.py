"""Finds the targets and attacks: files that define TARGETS or ATTACK, and entry points."""

import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TypeVar

from pudica import attacks, targets
from pudica.attacks.base import Attack
from pudica.targets.base import Target
from pudica.validators.common.extensions import ATTACK_GROUP, TARGET_GROUP, load_extensions
from pudica.validators.errors import InputError

T = TypeVar("T")
Named = TypeVar("Named", Target, Attack)


def _modules(package: ModuleType) -> Iterator[ModuleType]:
    for found in pkgutil.iter_modules(package.__path__):
        yield importlib.import_module(f"{package.__name__}.{found.name}")


def _by_name(own: Sequence[Named], group: str, kind: type) -> dict[str, Named]:
    known = {each.name: each for each in own}
    for each in load_extensions(
        group, lambda value: isinstance(value, kind), f"of type {kind.__name__}"
    ):
        for field in kind.__annotations__:
            if not hasattr(each, field):
                raise InputError(f"{type(each).__name__}, in {group}, sets no `{field}`")
        if each.name in known:
            raise InputError(f"an extension in {group} reuses the name {each.name!r}")
        known[each.name] = each
    return known


def own_targets() -> list[Target]:
    """Return Pudica's own targets, without those of extensions."""
    return [target for module in _modules(targets) for target in getattr(module, "TARGETS", ())]


def all_targets() -> dict[str, Target]:
    """Return Pudica's targets and those of extensions, by name."""
    return _by_name(own_targets(), TARGET_GROUP, Target)


def all_attacks() -> dict[str, Attack]:
    """Return Pudica's attacks and those of extensions, by name, in the order in which they run."""
    own: list[Attack] = [module.ATTACK for module in _modules(attacks) if hasattr(module, "ATTACK")]
    return dict(sorted(_by_name(own, ATTACK_GROUP, Attack).items(), key=lambda item: item[1].order))


def pick(known: dict[str, T], names: Sequence[str], what: str) -> list[T]:
    """Return the named entries, each once. `what` says in an error what kind of thing they are."""
    for name in names:
        if name not in known:
            raise InputError(f"there is no {what} {name!r}: choose from {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(names)]
