"""What XOM costs in the cycle model, beside the XOMOS paper's tables. Nothing here is timed."""

from dataclasses import replace
from typing import NamedTuple

from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.figures import Figures
from pudica.lab.bench.plan import BenchPlan
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.processor.abi import EnclaveTask
from pudica.targets.processor.benchmarks import Benchmarks
from pudica.targets.processor.costs import Costs
from pudica.targets.processor.designs import PLAIN, XOM, Design
from pudica.targets.protocol.client import Request
from pudica.targets.replica.requests import KEY_ID, KnownRequest
from pudica.validators.common.table import Row, Table

BITS, L2_KIB = 1024, (16, 64, 128)
REQUEST = KnownRequest("", Request.SIGN_PKCS1, b"a message")
SIMULATED = "Simulated cycles with the parameters of XOMOS 6.2, and never throughput."


class _Theirs(NamedTuple):
    """The paper's figures for IRIX and for XOMOS, where it has them."""

    cycles: tuple[int, int] | None
    instructions: tuple[int, int]


# Its tables 4 and 5. For a switch it gives only the instructions for a register (5.3); MIPS has 32.
_PAPER = {
    "system call": _Theirs((5_691, 6_343), (3_841, 4_018)),
    "signal": _Theirs((31_168, 39_593), (11_114, 14_635)),
    "context switch": _Theirs(None, (2 * 32, 13 * 32)),
    "xom_alloc": _Theirs((5_691, 413_752), (3_841, 3_625)),
}


def xomos_costs(plan: BenchPlan) -> Figures:
    """Count the operating system's overheads, and those of RSA in compartments of two sizes."""
    keys = LabKeys.generate(BITS)
    rows = _rsa_rows(keys)
    note = (
        f"{SIMULATED} One signature with cold caches, and an interrupt every 100,000 instructions. "
        "The paper's bound is from its text (6.4); its smallest L2 has 64 KiB."
    )
    rsa = Table("xomos_rsa", f"XOM: RSA-{BITS}, simulated", rows, note)
    return Figures([_system_table(keys), rsa], operations=len(rows))


def _system_table(keys: LabKeys) -> Table:
    def measured(design: Design) -> list[Costs]:
        each = Benchmarks(design, keys)
        call = each.system_call(from_compartment=design is XOM)
        return [call, each.signal(), each.context_switch(REQUEST), each.allocation()]

    rows: list[Row] = []
    for name, plain, xom in zip(_PAPER, measured(PLAIN), measured(XOM), strict=True):
        cycles, instructions = _PAPER[name]
        rows.append(
            {
                "operation": name,
                "plain_cycles": plain.cycles,
                "xom_cycles": xom.cycles,
                "added_cycles": xom.cycles - plain.cycles,
                "paper_added_cycles": cycles[1] - cycles[0] if cycles else None,
                "added_instructions": xom.all_instructions - plain.all_instructions,
                "paper_added_instructions": instructions[1] - instructions[0],
            }
        )
    note = (
        f"{SIMULATED} Our kernel is charged only for saving and restoring registers, so compare "
        "what XOM adds, and not the totals. docs/processors.md explains the differences."
    )
    return Table("xomos_system", "XOM: the operating system, simulated", rows, note)


def _rsa_rows(keys: LabKeys) -> list[Row]:
    def signature(design: Design, kib: int, task: EnclaveTask) -> Costs:
        costs, reply = Benchmarks(replace(design, cache_size=1024 * kib), keys).signature(
            task, REQUEST
        )
        if not REQUEST.accepts(keys.private[KEY_ID], reply):
            raise WrongResultError("the modelled processor gave a wrong signature")
        return costs

    rows: list[Row] = []
    for kib in L2_KIB:
        plain = signature(PLAIN, kib, EnclaveTask.FINE)
        kinds = {"none": plain} | {
            t.name.lower(): signature(XOM, kib, t) for t in (EnclaveTask.COARSE, EnclaveTask.FINE)
        }
        rows += [
            {
                "l2_kib": kib,
                "compartment": name,
                "cycles": costs.cycles,
                "l2_misses": costs.l2_misses,
                "transitions": 0 if costs is plain else costs.transitions,
                "added_percent": round(100 * (costs.cycles / plain.cycles - 1), 2),
                "paper_percent_at_most": None if costs is plain else 3,
            }
            for name, costs in kinds.items()
        ]
    return rows
