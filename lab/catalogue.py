"""Finds the targets and attacks: each is one file that defines TARGETS or ATTACK."""

import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TypeVar

from pudica import attacks, targets
from pudica.attacks.base import Attack
from pudica.targets.base import Target
from pudica.validators.errors import InputError

T = TypeVar("T")


def _modules(package: ModuleType) -> Iterator[ModuleType]:
    for found in pkgutil.iter_modules(package.__path__):
        yield importlib.import_module(f"{package.__name__}.{found.name}")


def all_targets() -> dict[str, Target]:
    return {t.name: t for module in _modules(targets) for t in getattr(module, "TARGETS", ())}


def all_attacks() -> dict[str, Attack]:
    found = [module.ATTACK for module in _modules(attacks) if hasattr(module, "ATTACK")]
    return {attack.name: attack for attack in sorted(found, key=lambda attack: attack.order)}


def pick(known: dict[str, T], names: Sequence[str], what: str) -> list[T]:
    for name in names:
        if name not in known:
            raise InputError(f"there is no {what} {name!r}: choose from {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(names)]
