"""What a run does not show."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pudica.reports.report import Case, Report
from pudica.reports.text import byte_count, counted, listed
from pudica.reports.verdict import Verdict
from pudica.reports.wording import keys_of
from pudica.targets.host.evidence import Evidence

MODEL_NOTE = (
    "the transactions or protection keys ran in Pudica's models, not on hardware. The RTM model "
    "assumes secrecy inside a transaction and tests everything around it."
)
PROCESSOR_NOTE = (
    "the protected processor was Pudica's model of the published design. Nothing ran on XOM, SGX "
    "or SEV hardware."
)
ALWAYS = (
    "No case measures time, caches or transient-execution leaks (TAA, MDS, L1TF, GDS). None "
    "covers an attacker who can run code in the program, or a key in an unknown form."
)


def model_notes(cases: Sequence[Case]) -> Counter[str]:
    """Return what the evidence `model` means in these cases, with the count of each meaning."""
    return Counter(
        PROCESSOR_NOTE if "processor" in case.details else MODEL_NOTE
        for case in cases
        if case.evidence is Evidence.MODEL and case.verdict is not Verdict.SKIPPED
    )


def left_out(case: Case) -> list[str]:
    """Describe the memory that the case's captures lack, largest first, but for harmless gaps."""
    sizes: Counter[str] = Counter()
    for gap in case.gaps:
        if not gap.harmless:
            sizes[gap.reason] += gap.size or 0
    return [
        f"{reason} ({byte_count(size)})" if size else reason for reason, size in sizes.most_common()
    ]


def _by_text(pairs: list[tuple[str, str]]) -> dict[str, str]:
    """Return, for each text, the names that it is true of."""
    names = defaultdict(list)
    for text, name in pairs:
        names[text].append(name)
    return {text: listed(each) for text, each in names.items() if text}


def remarks(report: Report) -> list[str]:
    """Return the notes that are no caveats.

    In a run of cases, notes say what it left out. In a report of figures alone, they add to those.
    """
    return [] if report.cases or report.unfinished else report.notes


def allowances(report: Report) -> str:
    """Return the sentence on the copies that are accepted, or "" if none is."""
    allowed = [finding for case in report.cases for finding in case.findings if finding.allowed]
    if not allowed:
        return ""
    copies = counted(len(allowed), "listed copy", "listed copies")
    return (
        f"A policy or baseline accepts {copies} of a key{keys_of(allowed)}. "
        "An attacker can read those all the same."
    )


def caveats(report: Report) -> list[str]:
    """Return the sentences on what the run does not show."""
    cases, found = report.cases, []
    if not report.complete:
        waiting = report.unfinished
        missed = f" It did not get to: {listed(waiting, '; ')}." if waiting else ""
        found.append(f"The run did not finish.{missed}")
    evidence = Counter(case.evidence for case in cases if case.verdict is not Verdict.SKIPPED)
    for note, count in model_notes(cases).items():
        aborts = " It says nothing of real abort rates." if note is MODEL_NOTE else ""
        found.append(f"In {counted(count, 'case')} {note}{aborts}")
    if count := evidence[Evidence.EMULATED]:
        found.append(f"In {counted(count, 'case')} the guest ran under software emulation.")
    skipped = [(case.reason, case.title) for case in cases if case.verdict is Verdict.SKIPPED]
    found += [f"Skipped, as {why} ({names})." for why, names in _by_text(skipped).items()]
    found += [note for note in report.notes if note not in remarks(report)]
    for limits, attacks in _by_text([(case.limits, case.attack) for case in cases]).items():
        found.append(
            f"A pass covers {limits}." if report.is_search else f"Limits of {attacks}: {limits}."
        )
    if gaps := [gap for case in cases for gap in left_out(case)]:
        found.append(f"The captures leave out: {listed(gaps, '; ')}.")
    if allowed := allowances(report):
        found.append(allowed)
    return [*found, ALWAYS] if cases else found
