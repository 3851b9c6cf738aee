"""The attacks on the modelled processors find flaws that only one line, byte or register has."""

import random
from operator import attrgetter

import pytest

from pudica.attacks import context_forge, context_read, memory_forge, memory_replay
from pudica.attacks.base import Scene
from pudica.attacks.bus_read import ATTACK as BUS_READ
from pudica.attacks.hostile.forging import WENT_ON, Forgery, SurveyTally, Trials
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.processor import registers
from pudica.targets.processor.abi import SAVED, ViolationError
from pudica.targets.processor.chip import Processor
from pudica.targets.processor.designs import SGX, XOM
from pudica.targets.processor.service import ProcessorService
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.errors import PudicaError
from pudica.validators.places import Region
from support.keys import seeded_key
from support.processor_flaws import FLAWS, SAVED_REGISTER_KEY

KEYS = LabKeys.of({"lab": seeded_key(1024)})
FORGERS = {
    "context-forge": (context_forge, "forged_registers_at"),
    "memory-forge": (memory_forge, "forged_line_at"),
    "memory-replay": (memory_replay, "forged_line_at"),
}


def scene_of(design):
    service = ProcessorService(design, KEYS)
    load = Traffic(service, KEYS, 0)
    return Scene(service, load, random.Random(1), operations=1, also=lambda _: service)


def trials_of(design, attack):
    return Trials(scene_of(design), Region.MAPPING, attrgetter(FORGERS[attack][1]))


def gets_through(design, attack):
    trials = trials_of(design, attack)
    surveys = FORGERS[attack][0].surveys(random.Random(1))
    return any(trials.make(each) in WENT_ON for each in surveys)


def fate_of(design, words):
    (forgery,) = (each for each in memory_forge.surveys(random.Random(1)) if words in each.title)
    return trials_of(design, "memory-forge").make(forgery)


@pytest.mark.parametrize("flaw", FLAWS["bus-read"])
def test_bus_read_finds_a_weak_cipher(flaw):
    assert next(BUS_READ.run(scene_of(FLAWS["bus-read"][flaw]))).findings


@pytest.mark.parametrize("flaw", FLAWS["context-read"])
def test_context_read_names_the_register_that_is_shown(flaw):
    shown = context_read.marked_registers_shown(scene_of(FLAWS["context-read"][flaw]))
    assert shown == flaw.split()[:1]


def test_context_read_finds_a_register_key_that_is_saved_too():
    (finding,) = next(context_read.ATTACK.run(scene_of(SAVED_REGISTER_KEY))).findings
    assert "key" in finding.part


@pytest.mark.parametrize(("attack", "flaw"), [(a, flaw) for a in FORGERS for flaw in FLAWS[a]])
def test_a_survey_finds_the_flaw(attack, flaw):
    assert gets_through(FLAWS[attack][flaw], attack)


@pytest.mark.parametrize("name", ["rbx", "xmm15", "mxcsr"])
def test_context_read_finds_a_register_that_an_exit_leaves(monkeypatch, name):
    def xexit(self, thread, sound=Processor._xexit):
        self._null_registers.add(name)
        sound(self, thread)

    monkeypatch.setattr(Processor, "_xexit", xexit)
    assert context_read.marked_registers_shown(scene_of(XOM)) == [name]


def test_context_forge_finds_two_registers_that_are_sealed_alike(monkeypatch):
    monkeypatch.setitem(registers._NONCES, "xmm13", registers._NONCES["xmm9"])
    assert gets_through(XOM, "context-forge")


@pytest.mark.parametrize("name", [SAVED[0], SAVED[-1]])
def test_context_forge_finds_a_register_that_is_not_authenticated(monkeypatch, name):
    def xdec(self, each, sealed, index, sound=registers.TaggedRegisters.xdec):
        try:
            sound(self, each, sealed, index)
        except ViolationError:
            if each != name:
                raise
            self._values[each], self._tags[each] = sealed[0], index

    monkeypatch.setattr(registers.TaggedRegisters, "xdec", xdec)
    assert gets_through(XOM, "context-forge")


def test_context_forge_finds_a_fault_that_revokes_no_key(monkeypatch):
    monkeypatch.setattr(Processor, "abandon", Processor._leave)
    assert gets_through(XOM, "context-forge")


def test_memory_forge_finds_that_the_system_says_which_pages_are_private(monkeypatch):
    def use_pages(self, table):
        self.cache.use_pages(table, {page for page in table if table[page].is_private})

    monkeypatch.setattr(Processor, "use_pages", use_pages)
    assert fate_of(SGX, "unprotected") in WENT_ON


@pytest.mark.parametrize("is_locked", [True, False])
def test_only_the_programs_locks_keep_a_second_thread_off_its_stacks(monkeypatch, is_locked):
    def xentr(self, sound=Processor._xentr):
        sound(self)
        for lock in () if is_locked else ("private_stack_lock", "signal_stack_lock"):
            self.cache.write(self.program.address_of(lock), bytes(4), secure=True)

    monkeypatch.setattr(Processor, "_xentr", xentr)
    assert (fate_of(XOM, "second thread") in WENT_ON) != is_locked
    assert bool(context_read.shown_at_a_signal(scene_of(XOM))) != is_locked


def test_a_survey_that_ends_the_signer_makes_no_pass():
    def carry_out(victim, _length):
        victim.run(1000)
        victim.flush()
        victim.ram.pages.clear()
        return SurveyTally(refused=1)

    with pytest.raises(PudicaError, match="cut short"):
        list(trials_of(XOM, "memory-forge").run([Forgery("aim", "lines", carry_out)], ["aim"]))
