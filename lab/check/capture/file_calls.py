"""The calls by which a checked program names, maps, clones or shortens a file."""

import os
import stat

from pudica.lab.check.capture.batches import Batches
from pudica.lab.check.capture.calls import Call
from pudica.lab.check.capture.descriptors import AT_FDCWD, descriptor_of, status_of_path, text_at
from pudica.lab.check.capture.files import ProgramFiles
from pudica.lab.check.capture.labels import Labeller
from pudica.lab.check.capture.sending import Sending
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.ptrace import SystemCall
from pudica.targets.tracing.supervisor import CallFilter

MAP_SHARED, MAP_ANONYMOUS = 1, 0x20
_IOCTL_WRITES, _TERMINAL_IOCTL = 1 << 30, ord("T")
_CLEARING = 0x02 | 0x08 | 0x10  # fallocate's PUNCH_HOLE, COLLAPSE_RANGE and ZERO_RANGE
_DEV_ZERO = os.makedev(1, 5)
# Which arguments are the new names.
_NAMING: dict[int, tuple[int, ...]] = {
    Call.MKDIR: (0,),
    Call.SYMLINK: (0, 1),
    Call.SYMLINKAT: (0, 2),
    **dict.fromkeys((Call.RENAME, Call.LINK, Call.MKDIRAT), (1,)),
    **dict.fromkeys((Call.RENAMEAT, Call.RENAMEAT2, Call.LINKAT), (3,)),
}
# Opening and mapping are watched in any case.
FILE_CALLS = (
    *map(CallFilter, (*_NAMING, Call.CREAT, Call.TRUNCATE, Call.FTRUNCATE)),
    CallFilter(Call.FALLOCATE, 1, _CLEARING),
    CallFilter(Call.IOCTL, 1, _IOCTL_WRITES),
)


class FileCalls:
    """Tells `files` what is about to happen to a file."""

    def __init__(
        self, files: ProgramFiles, sending: Sending, gaps: Batches, labeller: Labeller
    ) -> None:
        self._files, self._sending, self._gaps, self._labeller = files, sending, gaps, labeller

    def handle(self, tid: int, call: SystemCall) -> None:
        """Handle one of `FILE_CALLS`, or a call that opens or maps a file."""
        first, second, third, fourth, fifth, _ = call.arguments
        match call.number:
            case Call.OPEN:
                self._open(tid, AT_FDCWD, first, second)
            case Call.CREAT:
                self._open(tid, AT_FDCWD, first, os.O_CREAT | os.O_TRUNC)
            case Call.OPENAT:
                self._open(tid, first, second, third)
            case Call.OPENAT2:
                with ProcessMemory(tid) as memory:
                    self._open(tid, first, second, memory.read_word(third))
            case Call.TRUNCATE:
                if status := status_of_path(tid, AT_FDCWD, text_at(tid, first)):
                    self._files.before_loss(status, second)
            case Call.FTRUNCATE if descriptor := descriptor_of(tid, first):
                self._files.hold_if_mapped(descriptor)
                self._files.before_loss(descriptor.status, second)
            case Call.FALLOCATE if descriptor := descriptor_of(tid, first):
                self._files.hold_if_mapped(descriptor)
                self._files.before_loss(descriptor.status, third, third + fourth)
            case Call.MMAP if fourth & MAP_SHARED and not fourth & MAP_ANONYMOUS:
                self._map(tid, fifth)
            case Call.IOCTL if second >> 8 & 0xFF != _TERMINAL_IOCTL:
                self._control(tid, first)
            case number:
                for at in _NAMING.get(number, ()):
                    self._sending.keep_name(self._name_at(tid, call.arguments[at]))

    def _name_at(self, tid: int, address: int) -> bytes:
        if not (name := text_at(tid, address)):
            with ProcessMemory(tid) as memory:
                if not memory.read(address, 1) and memory.mapping_at(address):
                    self._gaps.leave_out("the names that it gave to files from secret memory")
        return name

    def _open(self, tid: int, folder: int, address: int, flags: int) -> None:
        if not flags & (os.O_CREAT | os.O_TRUNC):
            return
        status = status_of_path(tid, folder, path := self._name_at(tid, address))
        if not status:
            self._sending.keep_name(path)
        elif flags & os.O_TRUNC:
            self._files.before_loss(status)

    def _map(self, tid: int, number: int) -> None:
        # Even a read-only mapping can be made writable, if its descriptor is.
        if not (descriptor := descriptor_of(tid, number)) or not descriptor.is_writable:
            return
        if descriptor.name.startswith("/secretmem"):
            return  # the kernel wipes it; while it is mapped, each core names it as a gap
        if descriptor.status.st_rdev != _DEV_ZERO and not self._files.note_mapped(descriptor):
            name = self._labeller.path(descriptor.name)
            self._gaps.leave_out(f"what it wrote through a mapping of {name}")

    def _control(self, tid: int, number: int) -> None:
        if not (descriptor := descriptor_of(tid, number)):
            return
        mode = descriptor.status.st_mode
        if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
            name = self._labeller.path(descriptor.name)
            self._gaps.leave_out(f"what it handed to {name} by ioctl")
        elif descriptor.is_regular and descriptor.is_writable:
            self._files.note_unseen_writes(descriptor)  # it may become a clone of another
