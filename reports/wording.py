"""Plain words for what was found, made from a finding's fields. The detail follows them."""

from collections import defaultdict
from collections.abc import Sequence

from pudica.reports.report import Case
from pudica.reports.text import counted, listed, shortened
from pudica.validators.findings import Exposure, Finding, Problem, combine, summarise
from pudica.validators.places import Region, Usage

_BY_USAGE = {
    Usage.WORKSPACE: "in the workspace where the key is used",
    Usage.RELEASED: "in memory that was given back to the kernel",
    Usage.LOG: "in the kernel's log",
    Usage.FREED: "in a heap block, as it was freed or moved",
    Usage.SENT: "in data that the program sent",
    Usage.RETURNED: "on the stack, left by a function that has returned",
    Usage.OFF_CHIP: "in what left the processor",
}
_BY_REGION = {
    Region.HEAP: "on the heap",
    Region.STACK: "on the stack",
    Region.STATIC: "in global data",
    Region.REGISTER: "in registers",
    Region.ENVIRONMENT: "in the arguments or the environment",
    Region.MAPPING: "in mapped memory",
    Region.FILE: "in a file",
    Region.OUTPUT: "in output",
    Region.KERNEL: "in the kernel",
}
# Each of these is one place. Of any other region, it matters which file, mapping or variable.
WHOLE_REGIONS = (Region.HEAP, Region.STACK, Region.REGISTER, Region.ENVIRONMENT)


def outcome_words(exposures: Sequence[Exposure]) -> str:
    """Return what the exposures mean for the key."""
    is_lost = any(exposure.broken for exposure in exposures)
    return "the key can be recovered" if is_lost else "part of the key can be read"


def case_reason(case: Case) -> str:
    """Return the case's reason, with what its exposures mean said first, and plainly."""
    if not case.exposures:
        return case.reason
    amounts = listed(map(str, combine(case.exposures)), most=3)
    plain = f"{outcome_words(case.exposures)}: {amounts}"
    return case.reason.replace(summarise(case.exposures), plain)


def place_words(findings: Sequence[Finding]) -> str:
    """Return where findings of one place are, such as "in registers (XMM0, XMM1)"."""
    first = findings[0]
    plain = _BY_REGION[first.region] if first.region else "in memory"
    plain = _BY_USAGE[first.usage] if first.usage else plain
    if first.region is Region.REGISTER:
        names = listed((each.symbol for each in findings if each.symbol), most=4)
        return f"{plain} ({names})" if names else plain
    if first.region in WHOLE_REGIONS:
        return plain
    if first.region is Region.STATIC and first.symbol and not first.usage:
        return f"in the global variable {first.symbol}"
    return f"{plain} ({first.where})" if first.where else plain


def keys_of(findings: Sequence[Finding]) -> str:
    """Return the names of the keys or files, in brackets. The lab's own key needs no name."""
    names = [shortened(each.key) for each in findings if each.key not in ("", "lab")]
    return f" [{listed(names, most=4)}]" if names else ""


def secrets_words(findings: Sequence[Finding], most: int = 6) -> str:
    """Return what was found of each key, such as "p, q [a.pem], password [b.env]"."""
    by_key = defaultdict(list)
    for finding in findings:
        by_key[finding.key].append(finding)
    most = max(2, most // len(by_key))
    return listed(
        (
            listed((shortened(f.part or f.secret, 40) for f in some), most=most) + keys_of(some)
            for some in by_key.values()
        ),
        most=4,
    )


def copies_words(findings: Sequence[Finding]) -> str:
    """Return how many copies there are of what, and then the length and form of the longest."""
    longest = max(findings, key=lambda finding: finding.length)
    if longest.problem is not Problem.COPY:
        return listed((each.where for each in findings if each.where), "; ", 2)
    size = ("up to " if findings[1:] else "") + counted(longest.length, "byte")
    flipped = f", {counted(longest.flipped_bits, 'flipped bit')}" if longest.flipped_bits else ""
    copies = counted(len(findings), "copy", "copies")
    return f"{copies} of {secrets_words(findings)}: {size}, {longest.encoding}{flipped}"
