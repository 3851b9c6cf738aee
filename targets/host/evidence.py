"""How directly a case was observed."""

from enum import StrEnum


# A docstring on this class would become part of docs/report.schema.json.
class Evidence(StrEnum):
    NATIVE = "native"  # all ran on the real CPU; a KVM guest counts
    EMULATED = "emulated"  # under software emulation, with no transaction involved
    MODEL = "model"  # transactions or protection keys were modelled
