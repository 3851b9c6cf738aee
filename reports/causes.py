"""Findings, gathered by what has to change: the code that left them, or else their place."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pudica.reports.remedies import BINDING, LIBRARY_BINDING, CopyOwner, Remedy, remedy_for
from pudica.reports.report import Case, Report
from pudica.reports.stacks import (
    calls_below,
    frame_words,
    in_libraries,
    is_explained,
    module_name,
    root_of,
)
from pudica.reports.text import listed, shortened
from pudica.reports.verdict import Verdict
from pudica.reports.wording import WHOLE_REGIONS, copies_words, place_words
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Frame, Usage, without_numbers


@dataclass(frozen=True)
class LeakCause:
    """The findings that one change would remove, and the words for them."""

    findings: list[Finding]  # the longest first
    cases: list[Case]
    remedy: Remedy
    root: str  # source files are named from here

    @property
    def first(self) -> Finding:
        """The longest finding, whose stacks stand for all."""
        return self.findings[0]

    @property
    def is_explained(self) -> bool:
        """Whether `--explain` named the code."""
        return is_explained(self.first)

    @property
    def title(self) -> str:
        """Who left the copies, or else where they are."""
        first, owner = self.first, self.remedy.owner
        if first.problem is not Problem.COPY:
            return _sentence(listed((each.part for each in self.findings), "; ", 2))
        if not self.is_explained:
            return _sentence(place_words(self.findings))
        own = frame_words(first.own_frame, self.root) if first.own_frame else ""
        if self.remedy in (BINDING, LIBRARY_BINDING):
            return "The dynamic linker" + (f", at a call from {own}" if own else "")
        if owner is CopyOwner.USER:
            return f"Your code: {own}"
        who = "The runtime" if owner is CopyOwner.RUNTIME else "A library"
        functions = listed(filter(None, (entry_of(f).function for f in self.findings)), most=2)
        entry = frame_words(replace(entry_of(first), function=functions), self.root)
        return f"{who}: {entry}" + (f", called from {own}" if own else "")

    @property
    def source_line(self) -> str:
        """The text of the user's line, or "" if it is unknown."""
        return self.first.source_line.strip().replace("\t", " ")

    @property
    def copies(self) -> str:
        """What was found, of which key, and whatever the title leaves out of where."""
        first, words = self.first, copies_words(self.findings)
        if self.is_explained:
            places = defaultdict(list)
            for finding in self.findings:
                places[_place_of(finding)].append(finding)
            words += f"; {listed(map(place_words, places.values()), '; ', 2)}"
        if freer := self._freer():
            words += f"; freed at {frame_words(freer, self.root)}"
        if first.capture_size and first.region and self.cases[0].attack == "scan":
            words += f"; at offset {first.offset:#x}"
        targets = tuple(case.target for case in self.cases)
        others = [f.capture for f in self.findings if not f.capture.startswith(targets)]
        # Only the captures of live memory are named after their processes.
        is_in_process = first.address is not None and first.usage not in (
            Usage.FREED,
            Usage.RELEASED,
        )
        if is_in_process and any(others):
            words += f"; in {listed(map(shortened, filter(None, others)), most=2)}"
        return words

    @property
    def unexplained(self) -> str:
        """Why `--explain` names no line, if it was tried."""
        if (own := self.first.own_frame) and not own.file:
            return "the program has no debug information; build it with -g"
        reasons = [each.unexplained for each in self.findings if each.unexplained]
        return "" if self.is_explained else listed(reasons, "; ", 2)

    @property
    def stacks(self) -> Counter[tuple[str, tuple[Frame, ...]]]:
        """Each stack with its heading, the first finding's first, and how many copies have it."""
        return Counter(
            (heading, stack)
            for finding in self.findings
            for heading, stack in (
                ("Written by", finding.written_by),
                ("Freed by", finding.freed_by),
            )
            if stack and self.is_explained
        )

    def lines(self) -> list[str]:
        """Return all but the stacks as plain text."""
        source = [f"    {self.source_line}"] if self.source_line else []
        why = [f"No line is named: {self.unexplained}"] if self.unexplained else []
        return [self.title, *source, self.copies, *why, f"Fix: {self.remedy.fix}"]

    def _freer(self) -> Frame | None:
        """Return the user's call that freed the block, which is where the wipe belongs."""
        stack, own = self.first.freed_by, self.first.own_frame
        rest = stack[len(calls_below(stack, own)) :]
        return rest[0] if rest and rest[0] != own and self.remedy.owner is CopyOwner.USER else None


def _sentence(words: str) -> str:
    return words[:1].upper() + words[1:]


def entry_of(finding: Finding) -> Frame:
    """Return the function of a library or runtime that stands for a copy of its making.

    That is the one which the user's code called, or without such code, the innermost with a name.
    """
    own = finding.own_frame
    stacks = [calls_below(stack, own) for stack in (finding.written_by, finding.freed_by)]
    frames = in_libraries(stacks[0], own) or in_libraries(stacks[1], own) or stacks[0] or stacks[1]
    if not frames:
        return Frame()
    # An interpreter's frames lie between an extension and the user's script.
    same = [each for each in frames if not own or each.module == frames[-1].module]
    named = [each for each in (same[::-1] if own else same) if each.function] or same
    return Frame(named[0].function, module=named[0].module)


def _place_of(finding: Finding) -> tuple[object, ...]:
    if finding.problem is not Problem.COPY:
        return finding.problem, without_numbers(finding.part)
    which = "" if finding.region in WHOLE_REGIONS else finding.symbol or finding.site
    return finding.region, finding.usage, which


def _cause_of(finding: Finding, remedy: Remedy) -> tuple[object, ...]:
    if not is_explained(finding):
        return remedy, *_place_of(finding)
    if remedy in (BINDING, LIBRARY_BINDING):  # one flag removes them all
        return (remedy,)
    if remedy.owner is CopyOwner.USER:
        return remedy, finding.own_frame
    return remedy, finding.own_frame, module_name(entry_of(finding))


def causes_in(cases: Iterable[Case], root: str) -> list[LeakCause]:
    """Return why the cases fail: the user's own code first, and then the longest copies first.

    What a control leaks, or a policy or baseline allows, is no cause.
    """
    findings = defaultdict(list)
    seen_in: dict[tuple[object, ...], dict[int, Case]] = defaultdict(dict)
    remedies = {}
    for case in (case for case in cases if case.verdict is Verdict.FAIL):
        for finding in (finding for finding in case.findings if not finding.allowed):
            remedy = remedy_for(finding, case)
            findings[key := _cause_of(finding, remedy)].append(finding)
            seen_in[key][id(case)], remedies[key] = case, remedy
    causes = [
        LeakCause(
            sorted(some, key=lambda f: -f.length), [*seen_in[key].values()], remedies[key], root
        )
        for key, some in findings.items()
    ]
    return sorted(causes, key=lambda cause: (cause.remedy.owner, -cause.first.length))


def causes_of(report: Report) -> list[LeakCause]:
    """Return the causes of all of the report's cases together."""
    return causes_in(report.cases, root_of(report))
