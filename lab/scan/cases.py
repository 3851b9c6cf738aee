"""Gathers the cases of a scan in bounded memory."""

from dataclasses import replace

from pudica.reports.report import Case

MAX_LISTED = 5000  # findings, and gaps, before each further case lists only its first


class CaseList:
    """The finished cases. An archive can make thousands, so their lists share one limit.

    Verdicts and counts stay as they are. The first finding and the first gap are the worst.
    """

    def __init__(self) -> None:
        self._cases: list[Case] = []
        self._findings = self._gaps = 0

    def add(self, case: Case) -> None:
        """Append a case, with its lists shortened if the limit has been reached."""
        if self._findings >= MAX_LISTED:
            case = replace(case, findings=case.findings[:1])
        if self._gaps >= MAX_LISTED:
            case = replace(case, gaps=case.gaps[:1])
        self._findings += len(case.findings)
        self._gaps += len(case.gaps)
        self._cases.append(case)

    def __len__(self) -> int:
        return len(self._cases)

    def all(self) -> list[Case]:
        """Return a copy of the cases so far."""
        return self._cases.copy()
