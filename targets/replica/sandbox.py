"""A program's memory and its one thread. Transactions go to the model, as from a live process."""

import random
from collections.abc import Callable

import unicorn
from iced_x86 import Instruction, Mnemonic

from pudica.targets.memory import Memory
from pudica.targets.model.cpu import ARITHMETIC_FLAGS, ZERO_FLAG, Cpu, Registers
from pudica.targets.model.hooks import ModelError
from pudica.targets.model.instructions import Role
from pudica.targets.model.pages import PAGE, Access
from pudica.targets.model.recorder import Recorder, address_of, blank
from pudica.targets.model.transaction import Model, ModelSettings
from pudica.targets.replica.layouts import Layout
from pudica.targets.replica.names import ProgramNames
from pudica.targets.replica.program import LoadedProgram
from pudica.validators.places import Region

HEAP_SIZE, STACK_SIZE = 1 << 19, 1 << 17
PROT_WRITE = 2
ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
# They abort a transaction, but outside one they do nothing that the model keeps.
_WITHOUT_EFFECT = (Mnemonic.CLI, Mnemonic.STI, Mnemonic.PAUSE, Mnemonic.WRPKRU)
_FEATURE_REGISTERS = {Mnemonic.CPUID: ("rax", "rbx", "rcx", "rdx"), Mnemonic.XGETBV: ("rax", "rdx")}

Stub = Callable[..., int | None]  # takes the six argument registers; None returns 0


class StoppedError(ModelError):
    """The code has crashed, or has ended its process with this message."""


class Sandbox(Memory):
    """An emulated address space and thread, in which a loaded program's functions are called."""

    def __init__(
        self, program: LoadedProgram, settings: ModelSettings, seed: int, record: bool
    ) -> None:
        self.program, self.names = program, ProgramNames(program)
        self.stubs: dict[str, Stub] = {}  # for the imported functions
        self.debug_registers: Registers = {}
        self.randomness = random.Random(seed)
        self.random_bytes_drawn = 0
        self.on_write: Callable[[int, int], None] = lambda *_: None  # with an offset and a size
        self.vault_is_open = False  # by the thread's protection key
        self._free = len(program.image) + -len(program.image) % PAGE
        self.memory = blank(self._free + HEAP_SIZE)
        self.memory[: len(program.image)] = program.image
        self.recorder = Recorder(self.memory, program.base) if record else None
        self.read_only, self.inaccessible = set(program.read_only_pages), set[int]()  # pages
        self._settings = settings
        self.model = self.new_model()
        self.transact: Callable[[Registers], Registers] = lambda state: self.model.run(state)
        self._cpu = Cpu(self.read)
        if self.recorder:
            self.recorder.watch_outside(self._cpu)
        code_size = program.writable_from - program.base
        self._map(0, code_size, unicorn.UC_PROT_EXEC)
        self._map(code_size, len(self.memory) - code_size, unicorn.UC_PROT_WRITE)
        self._cpu["fs_base"] = self.allocate("thread data", 2 * PAGE) + PAGE
        self._stack_top = self.allocate("stack", STACK_SIZE, Region.STACK) + STACK_SIZE

    @property
    def cpu(self) -> Cpu:
        """The CPU that runs the code outside transactions."""
        return self._cpu

    def new_model(self, recorder: Recorder | None = None) -> Model:
        """Return a new model of transactions over this memory, by default with its own recorder."""
        model = Model(_SandboxBus(self), self._settings, recorder or self.recorder)
        model.cpu.take_shortcuts(self.program.decoded)
        model.pages.is_alone = True
        return model

    def protect(self, address: int, size: int, rights: int, *_: int) -> None:
        """Stand in for mprotect, as far as transactions and attackers are concerned."""
        pages = set(range(address, address + size, PAGE))
        self.read_only = self.read_only - pages if rights & PROT_WRITE else self.read_only | pages
        self.inaccessible = self.inaccessible - pages if rights else self.inaccessible | pages
        self.model = self.new_model()  # the old one remembers the old rights

    def is_writable(self, address: int) -> bool:
        is_data = self.program.writable_from <= address < self.program.base + len(self.memory)
        return is_data and address & -PAGE not in self.read_only

    def _map(self, offset: int, size: int, right: int) -> None:
        address, pointer = self.program.base + offset, address_of(self.memory) + offset
        self._cpu.engine.mem_map_ptr(address, size, unicorn.UC_PROT_READ | right, pointer)

    def allocate(self, name: str, shape: int | Layout, region: Region = Region.HEAP) -> int:
        """Set whole pages of zeros aside, and return their address."""
        size, address = shape if isinstance(shape, int) else shape.size, self._free
        self._free += size + -size % PAGE
        if self._free > len(self.memory):
            raise ModelError("the replica is out of memory")
        self.names.add(name, self.program.base + address, shape, region)
        return self.program.base + address

    def read(self, address: int, size: int) -> bytes:
        offset = address - self.program.base
        return self.memory[offset : offset + size] if offset >= 0 else b""

    def write(self, address: int, data: bytes) -> None:
        offset = address - self.program.base
        if not 0 <= offset <= len(self.memory) - len(data):
            raise StoppedError(f"the replica has no memory at {address:#x}")
        code = data[: max(self.program.writable_from - address, 0)]
        if code and code != self.read(address, len(code)):  # the model would go on with its copy
            raise StoppedError(f"the replica cannot write to its code at {address:#x}")
        self.memory[offset : offset + len(data)] = data
        self.on_write(offset, len(data))

    def show(self, address: int, data: bytes) -> None:
        """Write the bytes so that the recorder sees them, as a stub should."""
        self.write(address, data)
        if self.recorder:
            self.recorder.notice(address, len(data))

    def random_bytes(self, size: int) -> bytes:
        """Return seeded random bytes, and count them as drawn."""
        self.random_bytes_drawn += size
        return self.randomness.randbytes(size)

    def set(self, symbol: str, value: int, size: int = 8, offset: int = 0) -> None:
        """Store a number in one of the program's variables."""
        self.write(self.program.address_of(symbol) + offset, value.to_bytes(size, "little"))

    def keep_stack(self, size: int) -> None:
        """Make later calls start so many bytes lower, and leave what lies above as it is."""
        self._stack_top -= size

    def call(self, function: str, *arguments: int) -> int:
        """Run one of the program's functions, and return its result."""
        self.enter(function, *arguments)
        return self.finish()

    def enter(self, function: str, *arguments: int) -> None:
        """Set up a call, and stand at the function's first instruction. `finish` runs it."""
        cpu, stack = self._cpu, self._stack_top - 8
        self.show(stack, self.program.return_address.to_bytes(8, "little"))
        entry = {"rip": self.program.address_of(function), "rsp": stack}
        cpu.load(cpu.registers() | dict(zip(ARGUMENTS, arguments, strict=False)) | entry)

    def registers(self) -> Registers:
        return self._cpu.registers()

    def resume_at(self, registers: Registers) -> None:
        """Load the registers from which `finish` will go on."""
        self._cpu.load(registers)

    def finish(self) -> int:
        """Run until the function that was entered returns, and return its result."""
        cpu = self._cpu
        while True:
            if (reached := cpu.run(lambda: False, _FEATURE_REGISTERS)) is None:
                raise StoppedError(f"the code faults or hangs near {self.names.place(cpu['rip'])}")
            if reached[1].ip == self.program.return_address:
                return cpu["rax"]
            self._stand_in(*reached)

    def _stand_in(self, role: Role, instruction: Instruction) -> None:
        cpu = self._cpu
        if role is Role.XBEGIN:
            cpu.load(self.transact(cpu.registers() | self.debug_registers))
            return
        cpu["rip"] = instruction.next_ip
        if name := self.program.stubs.get(instruction.ip):
            if name not in self.stubs:
                raise ModelError(f"the code calls {name}, for which the replica has no stub")
            cpu["rax"] = (self.stubs[name](*(cpu[each] for each in ARGUMENTS)) or 0) % (1 << 64)
            cpu["rip"] = self.read_word(cpu["rsp"])
            cpu["rsp"] += 8
        elif role is Role.XTEST:
            cpu["eflags"] = cpu["eflags"] & ~ARITHMETIC_FLAGS | ZERO_FLAG
        elif instruction.mnemonic in _FEATURE_REGISTERS:
            for register in _FEATURE_REGISTERS[instruction.mnemonic]:
                cpu[register] = 0xFFFFFFFF  # every feature
        elif instruction.mnemonic in (Mnemonic.UD2, Mnemonic.INT3):
            raise StoppedError(f"the code traps in {self.names.place(instruction.ip)}")
        elif instruction.mnemonic == Mnemonic.POPFQ:
            cpu["rsp"] += 8
        elif instruction.mnemonic not in _WITHOUT_EFFECT and not (
            role is Role.READS_DEBUG_REGISTER
            and cpu.read_debug_register(instruction, self.debug_registers)
        ):
            raise ModelError(f"the replica cannot run {self.names.instruction(instruction.ip)}")


class _SandboxBus:
    def __init__(self, sandbox: Sandbox) -> None:
        self._program, self._size = sandbox.program, len(sandbox.memory)
        self._sandbox = sandbox

    def access(self, page: int) -> Access | None:
        if not 0 <= page - self._program.base < self._size or page in self._sandbox.inaccessible:
            return None
        return Access(self._sandbox.is_writable(page), page < self._program.writable_from)

    def read(self, address: int, size: int) -> bytes:
        return self._sandbox.read(address, size)

    def write(self, address: int, data: bytes) -> None:
        self._sandbox.write(address, data)

    def read_hidden(self, address: int) -> None:
        return None
