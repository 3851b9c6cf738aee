"""Which of the core's back ends a running target has chosen, as its own memory says."""

from pudica.targets.host.machine import BackEnd

SYMBOL = "back_end"  # an `enum pudica_back_end` in each host of the core


def back_end_details(variable: bytes) -> dict[str, object]:
    """Return a case's field for the variable's first byte; none if that names no back end."""
    named = {bytes([each.number]): each.value for each in BackEnd}.get(variable)
    return {"back_end": named} if named else {}
