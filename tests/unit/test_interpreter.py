"""The interpreter of AVX-512 bypasses Unicorn's hooks, and must do all that they do."""

import subprocess

import pytest
import unicorn

from pudica.targets.model import cpu as cpu_module
from pudica.targets.model.cpu import REGISTER_IDS, Cpu
from pudica.targets.model.footprint import READ, READ_AGAIN, WRITTEN, Footprint
from pudica.targets.model.hooks import ModelError
from pudica.targets.model.interpreter import WIDE
from pudica.targets.model.pages import PAGE, Access, Presence
from pudica.targets.model.recorder import REGISTER_WORDS, Recorder, address_of, blank
from pudica.targets.model.transaction import CAPACITY, Injection, Model, ModelSettings
from pudica.validators.traces.recording import CHANGE, KIND_SHIFT
from support.scans import noise

BASE, DATA, SIZE = 0x10000, 0x14000, 16 * PAGE
DOUBLE = "vmovdqa64 (%rsi), %zmm17; vpaddq %zmm17, %zmm17, %zmm18; vmovdqa64 %zmm18, (%rdi)"
FETCH, LOAD, STORE = range(3)


def assembled(source, folder):
    subprocess.run(["as", "-o", folder / "o"], input=source + "\n", text=True, check=True)
    subprocess.run(["objcopy", "-O", "binary", "-j", ".text", folder / "o"], check=True)
    return (folder / "o").read_bytes()


class Machine:
    """One transaction's code, and data: RSI points to its first page, and RDI to its second."""

    def __init__(self, folder, body, record=False, track_writes=False):
        self.memory, self.rights, self.presence, self.closed = blank(SIZE), {}, {}, set()
        self.memory[DATA - BASE :] = noise(BASE + SIZE - DATA)
        self.write(BASE, assembled(f"xbegin 9f; {body}; xend; 9: hlt", folder))
        self.recorder = Recorder(self.memory, BASE) if record else None
        settings = ModelSettings(track_writes=track_writes)
        self.model = Model(self, settings, self.recorder, self.paging)
        self.start = dict.fromkeys(REGISTER_IDS, 0) | {n: 7 + i for i, n in enumerate(WIDE)}
        self.start |= {"rip": BASE, "rsi": DATA, "rdi": DATA + PAGE, "mxcsr": 0x1F80}

    def paging(self, page):
        return self.presence.get(page, Presence.WRITABLE)

    def access(self, page):
        usual = Access(page >= DATA, page < DATA) if 0 <= page - BASE < SIZE else None
        return self.rights.get(page, usual)

    def read(self, address, size):
        return self.memory[address - BASE : address - BASE + size]

    def read_hidden(self, address):
        return None if address in self.closed else int.from_bytes(self.read(address, 8), "little")

    def write(self, address, data):
        self.memory[address - BASE : address - BASE + len(data)] = data

    def vector(self, address):
        return int.from_bytes(self.read(address, 64), "little")

    def commit(self):
        after = self.model.run(self.start)
        assert self.model.last_abort is None
        return after

    def abort(self, injection=None):
        """Run the transaction, which must leave memory and registers as they were."""
        before = self.memory[:]
        after = self.model.run(self.start, injection)
        assert self.model.last_abort
        assert self.memory[:] == before
        assert after | {"rax": 0, "rip": BASE} == self.start
        return self.model.last_abort

    def trace(self):
        return [divmod(entry, 1 << KIND_SHIFT) for entry in self.recorder.recorded_trace()]


def doubled(vector):
    return sum((vector >> at << 1) % 2**64 << at for at in range(0, 512, 64))


def test_a_commit_shows_memory_and_registers(folder):
    machine = Machine(folder, DOUBLE)
    after, given = machine.commit(), machine.vector(DATA)
    assert machine.vector(DATA + PAGE) == doubled(given)
    changed = {name: after[name] for name in WIDE if after[name] != machine.start[name]}
    assert changed == {"zmm17": given, "zmm18": doubled(given)}


def test_the_trace_has_each_instruction_and_address_once(folder):
    machine = Machine(folder, f"nop; {DOUBLE}; nop; vpandq 64(%rsi), %zmm17, %zmm17", record=True)
    machine.commit()
    first = BASE + 6
    assert machine.trace() == [
        *((FETCH, first), (FETCH, first + 1), (LOAD, DATA), (FETCH, first + 7)),
        *((FETCH, first + 13), *((STORE, DATA + PAGE + at) for at in range(0, 64, 16))),
        *((FETCH, first + 19), (FETCH, first + 20), (LOAD, DATA + 64), (FETCH, first + 27)),
    ]
    assert machine.recorder.time == 7


def test_a_trace_that_does_not_fit_is_still_counted(folder):
    machine = Machine(folder, DOUBLE, record=True)
    machine.recorder.trace_capacity = 3
    machine.commit()
    expected = [(FETCH, BASE + 6), (LOAD, DATA), (FETCH, BASE + 12)]
    assert machine.trace() == expected + [(0, 0)] * 6


@pytest.mark.parametrize("observed", [False, True])
def test_an_abort_can_strike_at_every_instruction(folder, observed):
    """Also in code that goes on over the end of a page, in the middle of an instruction."""
    machine = Machine(folder, f".rept 3; .rept 80; {DOUBLE}; .endr; nop; .endr", record=True)
    _footprint = observed and Footprint(machine.model.cpu, BASE, SIZE)
    machine.commit()
    whole = [address for kind, address in machine.trace() if kind == FETCH]
    assert len(whole) == 724 and whole[-1] > BASE + PAGE and BASE + PAGE not in whole
    for after in range(1, len(whole)):
        machine.write(DATA + PAGE, bytes(64))
        machine.recorder.time = machine.recorder.trace_size = 0
        assert machine.abort(Injection(6, after)).status == 6
        assert (machine.recorder.time, machine.model.cpu["rip"]) == (after, whole[after])


@pytest.mark.parametrize("record", [False, True])
@pytest.mark.parametrize("lines", [8, 9])
def test_stores_fill_the_cache(folder, lines, record):
    stores = "; ".join(f"vmovdqa64 %zmm16, {PAGE * n}(%rsi)" for n in range(lines))
    machine = Machine(folder, stores, record, track_writes=True)
    if lines == 8:
        machine.commit()
        assert machine.model.written.by_set() == [[(DATA + PAGE * n) // 64 for n in range(8)]]
    else:
        abort = machine.abort()
        assert (abort.status, abort.line) == (CAPACITY, (DATA + 8 * PAGE) // 64)


def test_the_footprint_has_each_byte(folder):
    body = f"{DOUBLE}; vpaddq (%rdi), %zmm16, %zmm16; vbroadcasti32x4 56(%rsi), %zmm16"
    machine = Machine(folder, body)
    footprint = Footprint(machine.model.cpu, BASE, SIZE)
    machine.commit()
    expected = {READ: (DATA, 72), READ_AGAIN: (DATA + 56, 8), WRITTEN: (DATA + PAGE, 64)}
    for mark, (start, size) in expected.items():
        assert footprint.mask(mark) == (bytes(start - BASE) + b"\xff" * size).ljust(SIZE, b"\0")


@pytest.mark.parametrize(
    "instruction",
    [
        "vmovdqa64 32(%rsi), %zmm16",
        "vmovdqa64 %zmm16, 8(%rsi)",
        "vmovdqa64 (%rax), %zmm16",
        f"vmovdqa64 %zmm16, {BASE - DATA}(%rsi)",
        f"vpaddq {BASE + SIZE - DATA - 63}(%rsi), %zmm16, %zmm16",
    ],
    ids=["misaligned load", "misaligned store", "unmapped", "read-only", "one byte too far"],
)
def test_a_fault_aborts_at_its_instruction(folder, instruction):
    abort = Machine(folder, f"{DOUBLE}; {instruction}").abort()
    assert (abort.status, abort.instruction, abort.missing) == (0, BASE + 24, 0)


@pytest.mark.parametrize(
    ("page", "presence"),
    [
        (DATA, Presence.ABSENT),
        (DATA + PAGE, Presence.ABSENT),
        (DATA + PAGE, Presence.READABLE),
        (DATA + 2 * PAGE, Presence.ABSENT),
        (BASE + PAGE, Presence.ABSENT),
    ],
    ids=["read", "written", "copy on write", "end of an operand", "end of an instruction"],
)
def test_a_page_that_goes_away_aborts_until_it_is_back(folder, page, presence):
    machine = Machine(folder, f".rept 230; {DOUBLE}; .endr; vpxorq 4090(%rdi), %zmm16, %zmm16")
    for _ in range(2):
        machine.presence[page] = presence
        assert machine.abort().missing & -PAGE == page
        machine.presence.clear()
        machine.commit()


def test_secret_memory_is_read_under_the_threads_own_rights(folder):
    machine = Machine(folder, DOUBLE)
    machine.rights[DATA] = Access(writable=True, executable=False, hidden=True)
    assert machine.commit()["zmm17"] == machine.vector(DATA)
    machine.closed.add(DATA + 56)
    assert machine.abort().instruction == BASE + 6
    machine.start |= {"rsi": DATA + PAGE, "rdi": DATA}
    with pytest.raises(ModelError, match="can only read"):
        machine.model.run(machine.start)


@pytest.mark.parametrize("before", ["nop", DOUBLE], ids=["first", "within a run"])
@pytest.mark.parametrize(
    "instruction",
    [
        "vpaddq %zmm16, %zmm17, %zmm18{%k1}",
        "vpaddq %ymm16, %ymm17, %ymm18",
        "vpaddq (%rsi){1to8}, %zmm17, %zmm18",
        "vpaddq %zmm15, %zmm17, %zmm18",
        "vpaddq (%rsi,%rax), %zmm17, %zmm18",
        "vpaddq %fs:(%rsi), %zmm17, %zmm18",
        "vpaddd %zmm16, %zmm17, %zmm18",
        "vmovdqu64 (%rsi), %zmm18",
    ],
)
def test_any_other_form_is_a_model_error(folder, before, instruction):
    machine = Machine(folder, f"{before}; {instruction}")
    with pytest.raises(ModelError, match=f"cannot run `{instruction.split()[0]} "):
        machine.model.run(machine.start)


def test_a_store_to_code_is_a_model_error(folder):
    machine = Machine(folder, DOUBLE)
    machine.rights[DATA + PAGE] = Access(writable=True, executable=True)
    with pytest.raises(ModelError, match="writes to code"):
        machine.model.run(machine.start)


def test_an_endless_loop_ends_in_proportion_to_its_work(folder, monkeypatch):
    monkeypatch.setattr(cpu_module, "MAX_BLOCKS", 10_000)
    machine = Machine(folder, f"1: .rept 200; {DOUBLE}; .endr; jmp 1b")
    assert machine.abort().cause == "a fault, or no end"
    assert 100_000 < machine.model.cpu.engine.interpreter.executed < 170_000


def test_products_are_sampled_from_every_lane_without_their_sums(folder):
    machine = Machine(folder, ".rept 136; vpmadd52huq (%rsi), %zmm16, %zmm17; .endr", record=True)
    machine.start["zmm16"] = machine.vector(DATA + 64)
    machine.commit()
    lanes = [lane % 2**52 for lane in memoryview(machine.read(DATA, 128)).cast("Q")]
    products = [a * b >> 52 for a, b in zip(lanes[:8], lanes[8:], strict=True)]
    assert machine.recorder.recorded_products() == products


def outside(machine):
    """Return a CPU that runs the machine's code in plain view."""
    cpu = Cpu(machine.read)
    cpu.engine.mem_map_ptr(BASE, PAGE, unicorn.UC_PROT_ALL, address_of(machine.memory))
    rights, data = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE, DATA - BASE
    cpu.engine.mem_map_ptr(DATA, 2 * PAGE, rights, address_of(machine.memory) + data)
    cpu.load(machine.start | dict.fromkeys(WIDE, 0) | {"rip": BASE + 6})
    return cpu


def test_outside_a_transaction_each_change_is_seen_with_its_instruction(folder):
    machine = Machine(folder, f"{DOUBLE}; vpxorq %zmm17, %zmm17, %zmm17")
    recorder, cpu, accesses = Recorder(machine.memory, BASE), outside(machine), []
    recorder.rewind_to(machine.memory[:])
    recorder.watch_outside(cpu)
    hooks = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
    cpu.engine.hook_add(hooks, lambda _, *access: accesses.append(access[:3]))
    assert cpu.run(lambda: False)
    seen = {}
    for time, writer, address, _, after in CHANGE.iter_unpack(recorder.recorded_changes()):
        place = REGISTER_WORDS[address // 8] if address < PAGE else address & -64
        key = time, writer - BASE, place
        seen[key] = seen.get(key, b"") + after.to_bytes(8, "little")
    twice = machine.read(DATA + PAGE, 64)
    assert {key: data for key, data in seen.items() if key[0]} == {
        (1, 6, "zmm17"): machine.read(DATA, 64),
        (2, 12, "zmm18"): twice,
        (3, 18, DATA + PAGE): twice,
        (4, 24, "zmm17"): bytes(64),
    }
    assert accesses == [(unicorn.UC_MEM_READ, DATA, 64), (unicorn.UC_MEM_WRITE, DATA + PAGE, 64)]


def test_code_that_changes_within_a_run_is_decoded_again(folder):
    machine = Machine(folder, DOUBLE)
    cpu = outside(machine)
    start = cpu.registers()
    for operation, expected in (("vpaddq", doubled(machine.vector(DATA))), ("vpxorq", 0)) * 2:
        machine.write(BASE + 12, assembled(f"{operation} %zmm17, %zmm17, %zmm18", folder))
        cpu.load(start)
        assert cpu.run(lambda: False)
        assert machine.vector(DATA + PAGE) == expected
