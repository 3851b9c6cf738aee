"""The operating system's memory management (XOMOS 5.4 and 5.5). It holds no key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

from pudica.targets.processor.abi import NULL, PAGE, CrashError
from pudica.targets.processor.cache import Mapped
from pudica.targets.processor.chip import Processor
from pudica.targets.processor.package import Package, pages_of


@dataclass(eq=False)
class PagedSpace:
    """A process's pages: in frames, or, if they are private ones, perhaps on disk."""

    disk: dict[int, bytes] = field(repr=False)
    table: dict[int, Mapped] = field(default_factory=dict)
    slot: int = NULL  # of its compartment in the key table, while it has one


class Pager:
    """Loads private pages as they fault, and pages the oldest out when the frames run out."""

    def __init__(self, processor: Processor) -> None:
        self.page_outs = 0
        self._processor, self._current = processor, PagedSpace({})
        self._unused, self._freed = count(PAGE, PAGE), list[int]()
        self._resident: dict[tuple[PagedSpace, int], None] = {}  # the oldest first
        program = processor.program
        self._library = self._open_frames(pages_of(program, bytes(program.image), ".library"))
        processor.on_page_fault = lambda page: self.page_in(self._current, page)

    def new_space(self, package: Package) -> PagedSpace:
        """Map a program. The library's frames are the same in every process."""
        outside = {**package.open, self._processor.cache.kernel_page: bytes(PAGE)}
        return PagedSpace(dict(package.private), self._open_frames(outside) | self._library)

    def copy_space(self, parent: PagedSpace) -> PagedSpace:
        """Return a copy for a child. It is made of the ciphertext."""
        self.page_all_out(parent)
        self._processor.cache.flush()
        own = {page: m.frame for page, m in parent.table.items() if page not in self._library}
        pages = {page: self._processor.bus.read(frame, PAGE) for page, frame in own.items()}
        return PagedSpace(parent.disk.copy(), self._open_frames(pages) | self._library)

    def switch_to(self, space: PagedSpace) -> None:
        self._current = space
        self._reload()

    def page_in(self, space: PagedSpace, page: int) -> None:
        if page not in space.disk:
            raise CrashError(f"the process has no page at {page:#x}")
        if len(self._resident) >= self._processor.design.private_frames:
            self.page_out(*next(iter(self._resident)))
        frame = self._freed.pop(0) if self._freed else next(self._unused)
        self._processor.page_in(space.slot, page, frame, space.disk.pop(page))
        self._resident[space, page] = None
        space.table[page] = Mapped(frame, is_private=True)
        self._reload()

    def page_out(self, space: PagedSpace, page: int, reuse: bool = True) -> None:
        """Move a page to disk. Without `reuse`, its frame stays as it is."""
        frame = space.table[page].frame
        self._processor.cache.flush(frame)
        space.disk[page] = self._processor.page_out(space.slot, page, frame)
        del space.table[page], self._resident[space, page]
        if reuse:
            self._freed.append(frame)
        self.page_outs += 1
        self._reload()

    def page_all_out(self, space: PagedSpace) -> None:
        for page in [page for page, mapped in space.table.items() if mapped.is_private]:
            self.page_out(space, page)

    def forget(self, space: PagedSpace) -> None:
        """Give up an ended process's pages. Its frames are not used again."""
        self._resident = {each: None for each in self._resident if each[0] is not space}

    def _reload(self) -> None:
        self._processor.use_pages(self._current.table)

    def _open_frames(self, pages: Mapping[int, bytes]) -> dict[int, Mapped]:
        table = {page: Mapped(next(self._unused), is_private=False) for page in pages}
        for page, data in pages.items():
            self._processor.bus.write(table[page].frame, data)
        return table
