"""Targets, attacks and encodings that other packages add through entry points."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pudica.validators.common.discretion import without_data
from pudica.validators.errors import InputError

GROUPS = TARGET_GROUP, ATTACK_GROUP, ENCODING_GROUP = (
    "pudica.targets",
    "pudica.attacks",
    "pudica.encodings",
)


@cache
def _entry_points() -> list[EntryPoint]:
    installed = entry_points()
    points = [point for group in GROUPS for point in installed.select(group=group)]
    return sorted(points, key=lambda point: point.name)


def load_extensions(group: str, is_valid: Callable[[object], bool], wanted: str) -> list[Any]:
    """Load a group's extensions in the order of their names. `wanted` describes a valid one.

    A broken one stops the command: without it, a search could pass that should not.
    """
    loaded = []
    for point in (point for point in _entry_points() if point.group == group):
        title = f"the extension {point.name} = {point.value}, in {group},"
        try:
            loaded.append(point.load())
        except Exception as error:
            cause = f"{type(error).__name__}: {without_data(str(error))}"
            raise InputError(f"{title} cannot be loaded: {cause}") from None
        if not is_valid(loaded[-1]):
            raise InputError(f"{title} is not {wanted}")
    return loaded


def extension_versions() -> dict[str, str]:
    """Return the version of each installed package that adds an extension, by its name."""
    return {point.dist.name: point.dist.version for point in _entry_points() if point.dist}
