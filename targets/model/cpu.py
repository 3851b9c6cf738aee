"""An emulated CPU that runs only the instructions that it is known to get right."""

import ctypes
from collections.abc import Callable, Container

import unicorn
from iced_x86 import Decoder, DecoderError, EncodingKind, FlowControl, Instruction
from unicorn import Uc, UcError, x86_const

from pudica.targets.model.engine import Engine
from pudica.targets.model.hooks import Gate, ModelError, RegisterFile
from pudica.targets.model.instructions import Role, role_of
from pudica.targets.model.interpreter import WIDE, Stop
from pudica.targets.model.pages import PAGE
from pudica.targets.model.shortcut import DecodedCode, Shortcut

# On hardware, a timer interrupt ends a transaction that runs on and on.
MAX_BLOCKS = 50_000_000

GENERAL = ("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", *(f"r{n}" for n in range(8, 16)))
VECTOR = tuple(f"xmm{n}" for n in range(16))
REGISTER_IDS = {
    name: getattr(x86_const, f"UC_X86_REG_{name.upper()}")
    for name in (*GENERAL, *VECTOR, "rip", "eflags", "mxcsr", "fs_base", "gs_base")
}
ARITHMETIC_FLAGS, ZERO_FLAG = 0x8D5, 0x40
FLAGS = ARITHMETIC_FLAGS | 0x400  # and the direction
_FAULTS = {
    getattr(unicorn, f"UC_ERR_{access}_{cause}")
    for access in ("READ", "WRITE", "FETCH")
    for cause in ("UNMAPPED", "PROT")
} | {unicorn.UC_ERR_EXCEPTION}

Registers = dict[str, int]


class Cpu:
    """One emulated CPU. It keeps its translated code from one run to the next."""

    def __init__(self, read_code: Callable[[int, int], bytes]) -> None:
        self._gate = Gate()
        self.engine = Engine(self._gate)
        self.on_vetted: Callable[[Instruction], None] = lambda _: None  # before it first runs
        self._read_code = read_code
        self._special: dict[int, tuple[Role, Instruction]] = {}
        self._file = RegisterFile(self.engine, REGISTER_IDS)
        self._interpreter = self.engine.interpreter
        self.shortcut: Shortcut | None = None

    def take_shortcuts(self, code: DecodedCode) -> None:
        """From now on, run this code's common instructions without Unicorn or its hooks on code."""
        self.shortcut = Shortcut(code, self._interpreter)
        self._gate.shortcut = ctypes.addressof(self.shortcut)

    def __getitem__(self, name: str) -> int:
        return self._file.read(name) if name in REGISTER_IDS else self._interpreter.read_all()[name]

    def __setitem__(self, name: str, value: int) -> None:
        if name in WIDE:
            self._interpreter.write_all(self._interpreter.read_all() | {name: value})
        else:
            self._file.write(name, value)

    def registers(self) -> Registers:
        return self._file.read_all() | self._interpreter.read_all()

    def load(self, registers: Registers) -> None:
        """Set all registers, and start the count of blocks anew."""
        self._file.write_all(registers | {"eflags": registers["eflags"] & FLAGS | 2})
        self._interpreter.write_all(registers)
        self._gate.blocks_left = MAX_BLOCKS

    def peek(self, address: int, size: int) -> bytes:
        """Return memory as this CPU would read it now, even from a page that it has yet to use."""
        try:
            return bytes(self.engine.mem_read(address, size))
        except UcError:
            return self._read_code(address, size)

    def blocks_run(self) -> int:
        """Return how many blocks of code ran since the last `load`: a coarse measure of time."""
        return MAX_BLOCKS - int(self._gate.blocks_left)

    def decode(self, address: int) -> Instruction:
        return Decoder(64, self._read_code(address, 15), ip=address).decode()

    def read_debug_register(self, instruction: Instruction, values: Registers) -> bool:
        """Carry out a MOV from a debug register, and return whether `values` has that register.

        In user space it has none, and the instruction faults.
        """
        to, source = (operand.strip() for operand in f"{instruction:n}"[3:].split(","))
        if source in values:
            self[to] = values[source]
        return source in values

    def run(
        self, is_cut_short: Callable[[], bool], handled: Container[object] = ()
    ) -> tuple[Role, Instruction] | None:
        """Run up to an instruction that Unicorn must not run, and return it with its role.

        Returns None on a fault or a time-out, or if `is_cut_short` says so. An unsupported
        instruction is a ModelError, unless its mnemonic is among those `handled` by the caller.
        """
        while True:
            self._gate.unknown_size = 0
            try:
                stop = self.engine.run_from(self["rip"])
            except UcError as error:
                if error.errno in _FAULTS:
                    return None
                raise ModelError(f"Unicorn stopped at {self['rip']:#x}: {error}") from None
            if stop is Stop.REFUSED:
                raise _unsupported(self.decode(self["rip"]))
            if is_cut_short() or stop or not self._gate.blocks_left or not (address := self["rip"]):
                return None
            if self._gate.unknown_size:
                if not (self.shortcut and self.shortcut.code.decode_from(address)):
                    self._vet(address)
            elif address not in self._special:
                raise ModelError(f"Unicorn stopped at {address:#x} for no known reason")
            else:
                role, instruction = self._special[address]
                if role is Role.UNSUPPORTED and instruction.mnemonic not in handled:
                    raise _unsupported(instruction)
                return role, instruction

    def _vet(self, start: int) -> None:
        """Read up to the next branch, and set a trap at the first instruction that needs one."""
        decoder = Decoder(64, self._read_code(start, 2 * PAGE), ip=start)
        for instruction in decoder:
            if decoder.last_error == DecoderError.NO_MORE_BYTES:
                break  # at an absent page; what lies there starts a block of its own
            if (role := role_of(instruction)) is not Role.RUNS:
                if (address := instruction.ip) not in self._special:
                    self._special[address] = (role, instruction)
                    self.engine.hook_add(unicorn.UC_HOOK_CODE, _stop, None, address, address)
                    self.engine.ctl_remove_cache(start, address + 1)
                break
            if instruction.encoding == EncodingKind.EVEX:
                break  # the interpreter decodes these itself, and a new block starts after them
            self.on_vetted(instruction)
            if instruction.flow_control != FlowControl.NEXT:
                break
        self._gate.vetted.add(start)


def _unsupported(instruction: Instruction) -> ModelError:
    return ModelError(f"the model cannot run `{instruction}` at {instruction.ip:#x}")


def _stop(engine: Uc, *_: object) -> None:
    engine.emu_stop()
