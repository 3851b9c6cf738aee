"""The shortcut does what Unicorn does: one instruction at a time, and over whole operations."""

import random
from itertools import product

import pytest
import unicorn
from iced_x86 import Decoder, FlowControl, Register

from pudica.targets.base import Setup
from pudica.targets.host.machine import BackEnd, this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.model.cpu import ARITHMETIC_FLAGS, GENERAL, VECTOR, Cpu
from pudica.targets.model.footprint import READ, READ_AGAIN, WRITTEN, Footprint
from pudica.targets.model.hooks import ModelError
from pudica.targets.model.pages import PAGE
from pudica.targets.model.recorder import address_of, blank
from pudica.targets.model.shortcut import DecodedCode
from pudica.targets.model.shortcut_decoding import ACTIONS, DECLINED, decoded
from pudica.targets.model.transaction import Injection
from pudica.targets.replica.instance import Instance
from pudica.targets.replica.requests import KnownRequests
from pudica.targets.replica.service import ServiceReplica
from pudica.validators.common.native import native_file
from support.keys import seeded_key

pytestmark = pytest.mark.needs("aesni")

CODE, DATA, SLOT, HLT = 0x10_0000, 0x80_0000, 256, b"\xf4"
EDGES = [0, 1, 31, 32, 63, 64, 0x7FFFFFFF, 1 << 31, 0xFFFFFFFF, 1 << 32]
EDGES += [(1 << 63) - 1, 1 << 63, (1 << 64) - 1]
# What can stand before the last byte of an opcode.
HEADS = ["", "R", "R", "66R", "R0f", "66R0f", "f3R0f", "66R0f38", "f3R0f38", "c4e2fb", "c442b3"]
NAMES = {getattr(Register, name.upper()): name for name in GENERAL}
TRIES, BATCH = 8, 40  # Unicorn slows down with each HLT that an engine has met


def random_instructions(randomness):
    """Return, for each mnemonic of the shortcut's, the bytes of each form that it takes."""
    found = {mnemonic: {} for mnemonic in ACTIONS}
    for head, opcode, field, mode in product(HEADS, range(256), range(8), (1, 3)):
        start = bytes.fromhex(head.replace("R", f"4{randomness.getrandbits(4):x}"))
        operands = mode << 6 | field << 3 | randomness.getrandbits(3)
        code = start + bytes([opcode, operands]) + randomness.randbytes(10)
        instruction = Decoder(64, code, ip=CODE).decode()
        forms = found.get(instruction.mnemonic)
        if forms is None or abs((instruction.near_branch_target or CODE) - CODE) > SLOT // 2 - 16:
            continue
        if 0 <= instruction.near_branch_target - CODE < instruction.len:
            continue  # into itself
        kind = instruction.code, *map(instruction.op_kind, range(instruction.op_count))
        if kind not in forms and decoded(instruction) != DECLINED:
            forms[kind] = code[: instruction.len]
    return [code for forms in found.values() for code in forms.values()]


class Machine:
    def __init__(self, code, takes_shortcuts):
        self.code, self.data = blank(len(code)), blank(2 * PAGE)
        self.code[:] = code
        self.cpu = Cpu(lambda address, size: code[address - CODE :][:size])
        rights = unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC
        self.cpu.engine.mem_map_ptr(CODE, len(code), rights, address_of(self.code))
        rights = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
        self.cpu.engine.mem_map_ptr(DATA, len(self.data), rights, address_of(self.data))
        self.footprint = Footprint(self.cpu, DATA, len(self.data))
        if takes_shortcuts:
            self.cpu.take_shortcuts(DecodedCode(code, CODE))

    def run(self, registers, data):
        self.data[:] = data
        self.footprint.clear()
        self.cpu.load(self.cpu.registers() | registers)
        if self.cpu.run(lambda: False) is None:
            return "a fault"
        marks = [self.footprint.mask(mark) for mark in (READ, READ_AGAIN, WRITTEN)]
        return self.cpu.registers(), self.data[:], marks


def random_state(instruction, randomness):
    """Return registers and data, in which an operand in memory mostly lies within the data."""

    def word():
        return randomness.choice([randomness.choice(EDGES), randomness.getrandbits(64)])

    registers = {name: word() for name in GENERAL}
    registers |= {name: word() << 64 | word() for name in VECTOR}
    registers |= {"eflags": randomness.getrandbits(12) & ARITHMETIC_FLAGS, "rip": instruction.ip}
    registers["rsp"], data = DATA + PAGE, word().to_bytes(8, "little") * (PAGE // 4)
    if instruction.flow_control == FlowControl.RETURN:
        data = (instruction.ip + 64).to_bytes(8, "little") * (PAGE // 4)
    base, index = (NAMES.get(each) for each in (instruction.memory_base, instruction.memory_index))
    if base and base != index:
        wanted = DATA + randomness.choice([64, 256, PAGE - 4, 2 * PAGE - 4])
        scaled = registers.get(index, 0) * instruction.memory_index_scale
        registers[base] = (wanted - instruction.memory_displacement - scaled) % (1 << 64)
    return registers, data


def compare_with_unicorn(forms, randomness):
    """Run each on both, in several states, and yield the mnemonics that the shortcut has run."""
    code = b"".join((HLT * (SLOT // 2) + form).ljust(SLOT, HLT) for form in forms)
    code += HLT * (PAGE - len(code) % PAGE)
    ours, unicorns = Machine(code, True), Machine(code, False)
    for number, form in enumerate(forms):
        instruction = Decoder(64, form, ip=CODE + number * SLOT + SLOT // 2).decode()
        for _ in range(TRIES):
            state, before = random_state(instruction, randomness), ours.cpu.shortcut.executed
            try:
                expected = unicorns.run(*state)
            except ModelError:
                break  # it refuses some forms with a bit set that the CPU ignores
            assert ours.run(*state) == expected, f"{instruction} ({form.hex()})"
            if ours.cpu.shortcut.executed > before:
                yield instruction.mnemonic


def test_each_instruction_does_what_it_does_in_unicorn():
    randomness, ran = random.Random(1), set()
    rare = "e810000000", "f30f1efa", "660f73fa04", "660f73fa0f"
    forms = [*random_instructions(randomness), *map(bytes.fromhex, rare)]
    for at in range(0, len(forms), BATCH):
        ran.update(compare_with_unicorn(forms[at : at + BATCH], randomness))
    assert ran == set(ACTIONS)


@pytest.mark.parametrize("back_end", BackEnd)
def test_a_recording_is_the_same_without_the_shortcut(back_end, folder, monkeypatch):
    key = seeded_key(1024)
    setup = Setup(LabKeys.of({"k": key}), this_machine(), folder)
    # Without the wipe, all that a transaction has computed is among the visible changes.
    replica = ServiceReplica(native_file("lab-peapods-nowipe"), setup)

    def record():
        instance = Instance(replica, key, bytes(16), 3, back_end=back_end, record=True)
        request = KnownRequests(random.Random(1), key).pkcs1()
        first = instance.ask(request)
        strikes = {(1, n): Injection(0, after) for n, after in enumerate((1, 777, 30_001, 50_002))}
        again = instance.ask(request, lambda *when: strikes.get(when))
        assert first.is_right and again.is_right and again.injected == len(strikes)
        made, model = instance.take_recording(""), instance.sandbox.model
        seen = made.trace.tobytes(), made.change_log, made.instructions, made.commits
        return model.cpu.shortcut, (*seen, made.products[:1000], model.written.by_set())

    shortcut, ours = record()
    monkeypatch.setattr(Cpu, "take_shortcuts", lambda *_: None)
    none, unicorns = record()
    assert shortcut.executed > 100_000 and none is None
    assert [one == other for one, other in zip(ours, unicorns, strict=True)] == [True] * len(ours)
