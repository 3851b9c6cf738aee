"""The core's kinds of arithmetic, and which of them a running target has chosen."""

from enum import StrEnum

SYMBOL = "back_end"  # an `enum pudica_back_end` in each host of the core


class BackEnd(StrEnum):
    """From the slowest to the fastest, as native/core/back_end.h has them."""

    PORTABLE = "portable"
    ADX = "adx"
    IFMA = "ifma"

    @property
    def number(self) -> int:
        """The value of `enum pudica_back_end`."""
        return list(BackEnd).index(self)


def back_end_details(variable: bytes) -> dict[str, object]:
    """Return a case's field for the variable's first byte; none if that names no back end."""
    named = {bytes([each.number]): each.value for each in BackEnd}.get(variable)
    return {"back_end": named} if named else {}
