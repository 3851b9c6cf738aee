"""Locates the programs and libraries that the wheel built from C."""

import os
import sys
from pathlib import Path

from pudica.validators.errors import PudicaError


def native_file(name: str) -> Path:
    """Return the path of a built program or library, or raise if the installation lacks it."""
    # An editable install spreads the namespace over several folders.
    for folder in sys.modules["pudica"].__path__:
        path = Path(folder, "native", name)
        if path.is_file():
            return path
    raise PudicaError(f"this installation lacks {name}: install Pudica again")


def portable_only() -> bool:
    """Whether PUDICA_PORTABLE=1 keeps the search to its portable code."""
    return os.environ.get("PUDICA_PORTABLE") == "1"
