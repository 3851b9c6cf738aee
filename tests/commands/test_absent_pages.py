"""An absent page aborts a transaction, and stays absent."""

import struct
import subprocess
from contextlib import closing

import pytest

from pudica.targets.guest.model import GuestBus
from pudica.targets.guest.ram import Ram
from pudica.targets.model.pages import PAGE, Presence
from pudica.targets.model.transaction import ModelSettings
from support.regions import run
from support.tools import program

# A page's state, its use, and what becomes of the transaction until the page is touched.
RULES = [
    ("dropped", "read", "aborts"),
    ("dropped", "write", "aborts"),
    ("dropped", "run", "aborts"),
    ("zero", "read", "commits"),
    ("zero", "write", "aborts"),
    ("file", "read", "commits"),
    ("file", "write", "aborts"),
    ("forked", "read", "commits"),
    ("forked", "write", "aborts"),
    pytest.param("secret", "read", "aborts", marks=pytest.mark.needs("memfd_secret")),
]


@pytest.mark.needs("ptrace")
@pytest.mark.parametrize(("state", "use", "outcome"), RULES)
def test_rule_in_the_model(build_folder, state, use, outcome):
    rules = program(build_folder, "absent_pages", "-mrtm")
    assert run(rules, state, use, settings=ModelSettings()) == (0, f"commits {outcome} commits\n")


@pytest.mark.needs("rtm")
@pytest.mark.parametrize(("state", "use", "outcome"), RULES)
def test_rule_on_hardware(build_folder, state, use, outcome):
    argv = [program(build_folder, "absent_pages", "-mrtm"), state, use]
    assert subprocess.check_output(argv, text=True) == f"commits {outcome} commits\n"


PRESENT, WRITABLE, ACCESSED, DIRTY = 1, 2, 0x20, 0x40
IN_USE = PRESENT | WRITABLE | ACCESSED | DIRTY


@pytest.mark.parametrize(
    ("directory_lacks", "page_lacks", "presence"),
    [
        (0, 0, Presence.WRITABLE),
        (DIRTY, 0, Presence.WRITABLE),
        (0, DIRTY, Presence.READABLE),
        (0, WRITABLE, Presence.READABLE),
        (0, ACCESSED, Presence.ABSENT),
        (ACCESSED, 0, Presence.ABSENT),
        (0, PRESENT, Presence.ABSENT),
    ],
)
def test_a_guests_page_needs_its_accessed_and_dirty_bits(directory_lacks, page_lacks, presence):
    with closing(Ram()) as ram:
        for level, lacks in enumerate((0, 0, directory_lacks, page_lacks)):
            struct.pack_into("<Q", ram.data, level * PAGE, (level + 1) * PAGE | IN_USE & ~lacks)
        assert GuestBus(ram, 0).presence(0) is presence
