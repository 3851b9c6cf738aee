"""The model of protection keys. These tests hide the real ones, so they run it on any machine."""

import shutil
import struct
import subprocess
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from pudica.attacks import live_read, over_read
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.targets.base import Capability, Setup
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.micron import MICRON
from pudica.targets.model.protection_keys import KeyModel
from pudica.targets.peapods import PEAPODS
from pudica.targets.tracing.supervisor import Command, Supervisor
from pudica.validators.common.native import native_file
from pudica.validators.errors import PudicaError
from support.keys import seeded_key
from support.tools import program, pudica, without_protection_keys

pytestmark = pytest.mark.needs("aesni", "ptrace", "memfd_secret")
READ, DENIED = 10, 11
RULES = {
    "closed": DENIED,
    "opened": READ,
    "closed_again": DENIED,
    "another_key_opened": DENIED,
    "another_key_closed": READ,
    "opened_by_another_thread": DENIED,
    "new_thread": DENIED,
    "new_thread_while_open": READ,
    "child": DENIED,
    "child_while_open": READ,
    "runs_into_the_page": DENIED,
    "stops_short_of_the_page": READ,
    "protected_again": DENIED,
    "given_key_zero": READ,
    "mapped_over": READ,
}


@pytest.mark.parametrize("linking", ["-pie", "-static"])
def test_the_rules_in_the_model_and_on_any_hardware(build_folder, linking):
    rules = str(program(build_folder, "key_rules", linking))

    def modelled(rule):
        argv = [*without_protection_keys(build_folder), rules, rule]
        with Supervisor(Command(argv), [KeyModel()]) as supervisor:
            assert supervisor.finished.wait(30)
        assert supervisor.error is None
        return supervisor.exit_code

    assert {rule: modelled(rule) for rule in RULES} == RULES
    if this_machine().protection_keys:
        assert {rule: subprocess.call([rules, rule]) for rule in RULES} == RULES


def keyless(**changes):
    return replace(this_machine(), protection_keys=False, **changes)


def run(target, attacks, **settings):
    settings = Settings(bits=1024, throughput=False, **settings)
    report = Runner(settings, keyless()).run([target], attacks)
    return report, {(case.target, case.attack): case for case in report.cases}


def test_only_the_microns_over_read_is_modelled_and_it_is_not_native():
    report, cases = run(MICRON, [over_read.ATTACK, live_read.ATTACK], require_native=True)
    assert {pair: (case.verdict, case.evidence) for pair, case in cases.items()} == {
        ("micron", "live-read"): ("pass", "native"),
        ("micron", "over-read"): ("pass", "model"),
        ("micron-plain", "live-read"): ("exposed", "native"),
        ("micron-plain", "over-read"): ("exposed", "native"),
        ("micron-unguarded", "over-read"): ("exposed", "model"),
    }
    assert cases["micron", "over-read"].controls == ["micron-plain", "micron-unguarded"]
    assert "a protection key (modelled) faults the read" in cases["micron", "over-read"].reason
    assert report.verdict == "inconclusive" and "native evidence was required" in report.reason


def test_a_pass_needs_a_control_that_leaks_the_guarded_page():
    tight = replace(MICRON, name="tight", claims=frozenset())
    _, cases = run(replace(MICRON, unguarded=tight), [over_read.ATTACK])
    case = cases["micron", "over-read"]
    assert case.verdict == "inconclusive"
    assert "the control tight did not leak through the master key" in case.reason


def relinked(folder, function, substitute):
    """A copy of the lab's peapods that calls another of its imports in place of this one."""
    path = shutil.copy(native_file(PEAPODS.lab_program), folder)
    with open(path, "r+b") as file:
        elf = ELFFile(file)
        names = [symbol.name for symbol in elf.get_section_by_name(".dynsym").iter_symbols()]
        table = elf.get_section_by_name(".rela.plt")
        row = [names[each["r_info_sym"]] for each in table.iter_relocations()].index(function)
        file.seek(table["sh_offset"] + row * table["sh_entsize"] + 12)
        file.write(struct.pack("<I", names.index(substitute)))
    return path


@pytest.mark.parametrize("forgotten", ["pkey_mprotect", "vault_close"])
def test_a_build_that_forgets_its_guard_fails(folder, forgotten):
    if forgotten == "vault_close":
        build = PEAPODS.unguarded.lab_program
    else:
        build = relinked(folder, "pkey_mprotect", "mprotect")
    # A failure needs no control.
    target = replace(PEAPODS, lab_program=build, twin=None, unwiped=None, unguarded=None)
    case = run(target, [over_read.ATTACK])[1]["peapods", "over-read"]
    assert (case.verdict, case.evidence) == ("fail", "model")
    assert {finding.secret for finding in case.findings} == {"master"}


def test_a_modelled_transaction_aborts_on_a_key_that_was_not_opened(folder):
    target = replace(PEAPODS, lab_program=relinked(folder, "pkey_set", "usleep"))
    keys, needs = LabKeys.of({"lab": seeded_key(1024)}), frozenset({Capability.HEARTBEAT})
    setup = Setup(keys, keyless(rtm=False), folder, needs)
    with pytest.raises(PudicaError, match="keeps aborting"), target.start(setup):
        pass


def test_doctor_says_what_is_modelled(build_folder):
    said = "Protection keys are modelled here"
    assert said in pudica("doctor", prefix=without_protection_keys(build_folder)).stdout
    assert (said in pudica("doctor").stdout) != this_machine().protection_keys
