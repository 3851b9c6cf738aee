"""The attacks on the modelled processors find flaws that only one line, byte or register has."""

import random
from operator import attrgetter

import pytest

from pudica.attacks import context_forge, context_read, memory_forge, memory_replay
from pudica.attacks.base import Scene
from pudica.attacks.bus_read import ATTACK as BUS_READ
from pudica.attacks.hostile.forging import WENT_ON, Forgery, Tally, Trials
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
from support.processor_flaws import FLAWS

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


@pytest.mark.parametrize("flaw", FLAWS["bus-read"])
def test_bus_read_finds_a_weak_cipher(flaw):
    assert next(BUS_READ.run(scene_of(FLAWS["bus-read"][flaw]))).findings


@pytest.mark.parametrize("flaw", FLAWS["context-read"])
def test_context_read_names_the_register_that_is_shown(flaw):
    shown = context_read.marked_registers_shown(scene_of(FLAWS["context-read"][flaw]))
    assert shown == flaw.split()[:1]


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
    trials, forgeries = trials_of(SGX, "memory-forge"), memory_forge._forgeries(random.Random(1))
    assert trials.make(next(each for each in forgeries if "unprotected" in each.title)) in WENT_ON


def test_a_survey_that_ends_the_signer_makes_no_pass():
    def carry_out(victim, _length):
        victim.run(1000)
        victim.flush()
        victim.ram.pages.clear()
        return Tally(refused=1)

    with pytest.raises(PudicaError, match="cut short"):
        list(trials_of(XOM, "memory-forge").run([Forgery("aim", "lines", carry_out)], ["aim"]))
