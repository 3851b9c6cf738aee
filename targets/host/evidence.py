"""How directly a case was observed."""

from enum import StrEnum


class Evidence(StrEnum):
    NATIVE = "native"
    EMULATED = "emulated"
    MODEL = "model"
