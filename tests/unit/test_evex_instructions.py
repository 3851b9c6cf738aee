"""What the model's AVX-512 instructions compute, and which encodings it takes."""

import ctypes
import hashlib
import random
import struct
import subprocess

import pytest
import unicorn
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from iced_x86 import Decoder, EncodingKind, OpKind, Register

from pudica.targets.compiler.audit import _problem_with
from pudica.targets.model.cpu import Cpu
from pudica.targets.model.hooks import library
from pudica.targets.model.instructions import Role, role_of
from pudica.targets.model.interpreter import pack_wide, unpack_wide
from pudica.targets.model.recorder import address_of, blank
from pudica.validators.common.native import native_file
from support.evex_cases import CODE, CODES, DATA, DATA_SIZE, SAVED, SLOT, cases_of, program_input
from support.tools import program

KNOWN, REFUSED, CUT_SHORT = range(3)
LIMB = 2**52
# Of each instruction's outcome, as programs/evex_cases.c gave it in Bochs 2.7, as a Cannon Lake.
BOCHS = {
    "valignq": "26c40ab7ea443cf3",
    "vbroadcasti32x4": "22745efdb8bf7383",
    "vmovdqa64-store": "3a84471ccc683aae",
    "vmovdqa64": "4f6563bbd6581897",
    "vpaddq": "d99e76e1b4aaadf0",
    "vpandq": "58c2a8889fd22686",
    "vpmadd52huq": "486aa83c4001cbbb",
    "vpmadd52luq": "d4116cd3b37a32c1",
    "vpsrlvq": "e99a9a76fcc29a15",
    "vpxorq": "f9f9400658f9f875",
    "vshufi64x2": "fcbb1e0ee7ab9a76",
}


def in_model(name):
    """Return the outcome of an instruction's cases. Each is new code at the same address."""
    data, cases = cases_of(name)
    memory, end, stack = blank(DATA - CODE + DATA_SIZE), CODE + SLOT, SAVED + 2048
    memory[DATA - CODE :], memory[SLOT] = data, 0xF4
    struct.pack_into("<Q", memory, stack - CODE, end)
    cpu = Cpu(lambda address, size: memory[address - CODE : SLOT + 1][:size])
    cpu.engine.mem_map_ptr(CODE, 4096, unicorn.UC_PROT_ALL, address_of(memory))
    for start, size in ((SAVED, 4096), (DATA, DATA_SIZE)):
        rights = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
        cpu.engine.mem_map_ptr(start, size, rights, address_of(memory) + start - CODE)
    outcome = b""
    for case in cases:
        memory[:SLOT] = case.code
        cpu.engine.ctl_remove_cache(CODE, end)
        cpu.load(cpu.registers() | unpack_wide(case.registers) | {"rip": CODE, "rsp": stack})
        faulted = cpu.run(lambda: False) is None
        outcome += bytes([faulted]) + pack_wide(cpu.registers())
    return outcome + memory[DATA - CODE :]


def computed(name, old, a, b, immediate):
    """The lanes of the result, from the manual's definitions."""
    lanewise = {
        "vpmadd52luq": lambda t, x, y: t + (x % LIMB) * (y % LIMB) % LIMB,
        "vpmadd52huq": lambda t, x, y: t + (x % LIMB) * (y % LIMB) // LIMB,
        "vpandq": lambda _, x, y: x & y,
        "vpaddq": lambda _, x, y: x + y,
        "vpxorq": lambda _, x, y: x ^ y,
        "vpsrlvq": lambda _, x, y: x >> y,
        "vmovdqa64": lambda _t, _x, y: y,
    }
    if name == "valignq":
        return (b + a)[immediate % 8 :][:8]
    if name == "vshufi64x2":
        picks = [(source, immediate >> 2 * at & 3) for at, source in enumerate((a, a, b, b))]
        return [lane for source, pick in picks for lane in source[2 * pick : 2 * pick + 2]]
    return b * 4 if len(b) == 2 else [lane % 2**64 for lane in map(lanewise[name], old, a, b)]


def by_definition(name):
    data, cases = cases_of(name)
    memory, outcome, size = bytearray(data), b"", 16 if name == "vbroadcasti32x4" else 64
    for case in cases:
        registers = bytearray(case.registers)
        target, first, second = (
            memoryview(registers)[64 * n :][:64] for n in (case.target, case.first, case.second)
        )
        if case.address:
            second = memoryview(memory)[case.address - DATA :][:size]
        faulted = len(second) < size or bool("vmovdqa" in name and (case.address or 0) % 64)
        if not faulted and name == "vmovdqa64-store":
            second[:] = target
        elif not faulted:
            lanes = (each.cast("Q").tolist() for each in (target, first, second))
            target[:] = struct.pack("<8Q", *computed(name, *lanes, case.immediate))
        outcome += bytes([faulted]) + registers
    return outcome + memory


def assert_same(name, ours, theirs):
    assert len(ours) == len(theirs)
    for at, case in zip(range(0, len(ours), 1025), cases_of(name)[1], strict=False):
        assert ours[at : at + 1025] == theirs[at : at + 1025], [*map(str, Decoder(64, case.code))]
    assert ours[-DATA_SIZE:] == theirs[-DATA_SIZE:]


@pytest.mark.parametrize("name", CODES)
def test_against_the_definition_and_another_emulator(name):
    outcome = in_model(name)
    assert_same(name, outcome, by_definition(name))
    assert 0 < sum(outcome[:-DATA_SIZE:1025]) < 100, "some cases fault, and most do not"
    assert hashlib.sha256(outcome).hexdigest()[:16] == BOCHS[name]


@pytest.mark.needs("ifma")
@pytest.mark.parametrize("name", CODES)
def test_against_the_cpu(build_folder, name):
    runner = program(build_folder, "evex_cases", "-mno-red-zone")
    assert_same(name, in_model(name), subprocess.check_output([runner], input=program_input(name)))


def decode(code):
    """The verdict, and the members of struct evex_instruction."""
    out = ctypes.create_string_buffer(16)
    verdict = library().pudica_evex_decode(code, ctypes.c_size_t(len(code)), out)
    return verdict, struct.unpack("<q8B", out.raw)


def evex_in(code, address=0):
    for instruction in Decoder(64, code, ip=address):
        if instruction.encoding == EncodingKind.EVEX:
            yield instruction, code[instruction.ip - address :][: instruction.len]


def near_misses():
    """Yield known instructions with every value of each byte up to SIB, and with random changes."""
    randomness = random.Random(1)
    for name in CODES:
        known = [code for case in cases_of(name)[1] for _, code in evex_in(case.code)]
        for at in range(1, 7):
            for value in [*range(256)] * 2:
                code = bytearray(randomness.choice(known) + randomness.randbytes(9))
                code[at] = value
                if randomness.getrandbits(1):
                    code[randomness.randrange(1, 7)] ^= 1 << randomness.randrange(8)
                yield bytes(code[:15])


def test_the_decoder_takes_just_what_iced_reads_as_a_known_form():
    taken = refused = 0
    for code in near_misses():
        instruction, (verdict, fields) = Decoder(64, code).decode(), decode(code)
        is_known = role_of(instruction) is Role.RUNS
        assert verdict == (KNOWN if is_known else REFUSED), f"{code.hex()}: {instruction}"
        taken, refused = taken + is_known, refused + (not is_known)
        if not is_known:
            continue
        displacement, *_, base, size, _, length = fields
        assert length == instruction.len
        assert bool(size) == (OpKind.MEMORY in map(instruction.op_kind, range(3)))
        if size:
            assert instruction.memory_base == (Register.RAX + base if base < 16 else Register.RIP)
            assert instruction.memory_displacement == displacement % 2**64
    assert taken > 5000 and refused > 15000


def test_no_prefix_is_taken():
    for _, code in (each for case in cases_of("vpaddq")[1][:9] for each in evex_in(case.code)):
        for prefix in b"\x26\x2e\x36\x3e\x48\x64\x65\x66\x67\xf0\xf2\xf3":
            assert decode(bytes([prefix]) + code)[0] == REFUSED


def test_an_instruction_that_is_cut_short_is_never_taken():
    for name in CODES:
        for _, code in (each for case in cases_of(name)[1][:60] for each in evex_in(case.code)):
            assert {decode(code[:size])[0] for size in range(len(code))} == {CUT_SHORT}


def test_pudica_cc_still_refuses_them():
    """Its runtime does not wipe ZMM16-31."""
    for name in CODES:
        for instruction, _ in (e for case in cases_of(name)[1][:4] for e in evex_in(case.code)):
            assert "the wipe does not clear" in _problem_with(instruction)


def has_core(path):
    content = path.read_bytes()
    return content.startswith(b"\x7fELF") and b"pudica_step" in content


def evex_of_file(path):
    with path.open("rb") as stream:
        for section in ELFFile(stream).iter_sections():
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR:
                yield from evex_in(section.data(), section["sh_addr"])


def test_the_model_knows_every_evex_instruction_in_the_programs_that_have_the_core():
    files = [path for path in native_file("pudica-service").parent.iterdir() if path.is_file()]
    used = {}
    for path in (each for each in files if has_core(each)):
        for instruction, code in evex_of_file(path):
            assert role_of(instruction) is Role.RUNS, f"{instruction} in {path.name}"
            assert decode(code)[0] == KNOWN, f"{instruction} in {path.name}"
            used.setdefault(path.name, set()).add(f"{instruction:f}".split()[0])
    # And it knows no more than they need.
    assert used["pudica-service"] == {name.partition("-")[0] for name in CODES}
