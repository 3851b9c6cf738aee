"""With the fault hooks off its plain pages, the model still sees every fault."""

import pytest
import unicorn
from test_interpreter import DATA, Machine

from pudica.targets.model.hooks import ModelError
from pudica.targets.model.pages import PAGE, Presence

SECOND = DATA + PAGE
ACROSS = {"load": "mov -4(%rdi), %rax; mov %rax, 8(%rsi)", "store": "mov %rsi, -4(%rdi)"}


def warm(folder, body, quick=True):
    """Return a machine whose stores to the first two pages have had time to become quick."""
    machine = Machine(folder, f"incq (%rsi); incq (%rsi); {body}")
    if quick:
        machine.model.cpu.engine.quicken_stores()
    for _ in range(3):
        machine.commit()
    return machine


@pytest.mark.parametrize("body", ["incq (%rdi); incq (%rdi)", ACROSS["store"]])
@pytest.mark.parametrize("presence", [Presence.ABSENT, Presence.READABLE])
def test_a_page_that_is_taken_away_is_missed_until_it_is_back(tmp_path, body, presence):
    machine = warm(tmp_path, body)
    machine.presence[SECOND] = presence
    assert [machine.abort().missing & -PAGE for _ in range(2)] == [SECOND] * 2
    del machine.presence[SECOND]
    machine.commit()


@pytest.mark.parametrize("access", ACROSS)
@pytest.mark.parametrize("is_present", [True, False])
def test_an_access_from_a_plain_page_into_a_new_one(tmp_path, access, is_present):
    ends = []
    for quick in (False, True):
        machine = warm(tmp_path, ACROSS[access], quick)
        machine.start["rdi"] += PAGE
        machine.presence[SECOND + PAGE] = Presence.WRITABLE if is_present else Presence.ABSENT
        end = machine.commit() if is_present else machine.abort()
        assert is_present or end.missing & -PAGE == SECOND + PAGE
        ends.append((end, machine.memory[:]))
    assert ends[0] == ends[1]


def test_quick_stores_are_published_and_rolled_back(tmp_path):
    machine = warm(tmp_path, "test %rbx, %rbx; jz 1f; xabort $1; 1:")
    before = int.from_bytes(machine.read(DATA, 8), "little")
    machine.start["rbx"] = 1
    machine.abort()
    machine.start["rbx"] = 0
    machine.commit()
    assert int.from_bytes(machine.read(DATA, 8), "little") == before + 2


def test_a_later_hook_on_memory_is_refused(tmp_path):
    engine = warm(tmp_path, "nop").model.cpu.engine
    with pytest.raises(ModelError, match="would miss some"):
        engine.hook_add(unicorn.UC_HOOK_MEM_WRITE, print)
