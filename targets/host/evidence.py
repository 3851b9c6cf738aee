"""How directly a case was observed."""

from enum import StrEnum


class Evidence(StrEnum):
    """What a case ran on, and so what its verdict shows."""

    NATIVE = "native"  # all ran on the real CPU; a KVM guest counts
    EMULATED = "emulated"  # under software emulation, with no transaction involved
    MODEL = "model"  # transactions or protection keys were modelled
