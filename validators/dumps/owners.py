"""Names the owner of a physical address in a dump of a Linux machine, with volatility3."""

import importlib.util
import logging
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pudica.validators.capture import Namer
from pudica.validators.errors import InputError
from pudica.validators.places import KERNEL_LOG, Place, Region, Usage

PAGE = 4096
KERNEL_STACK_SIZE = 4 * PAGE
MAX_MAPPING = 1 << 32
# After booting, Linux frees the megabytes that lie between these, and uses them as any other pages.
STATIC_SECTIONS = (
    ("_text", "_etext"),
    ("__start_rodata", "__end_rodata"),
    ("_sdata", "_edata"),
    ("__bss_start", "__bss_stop"),
)

FREE_PAGE = Place("a free page", Region.KERNEL, usage=Usage.RELEASED)

Extent = tuple[Any, int, int, Place]  # layer, virtual start, size, owner


def has_volatility() -> bool:
    """Whether volatility3 is installed, without importing it."""
    return importlib.util.find_spec("volatility3") is not None


def owner_namer(dump: Path, symbols: Path) -> Namer:
    """Return a namer for the physical addresses in a raw, ELF or LiME file.

    It does no work until asked, and names only what it can.
    """

    @cache
    def kernel() -> "_Kernel | None":
        try:
            return _Kernel(dump, symbols) if has_volatility() else None
        except Exception:  # volatility3 fails in many ways on a dump that does not fit
            return None

    return lambda address: found.owner(address) if (found := kernel()) else None


def check_symbols(symbols: Path) -> None:
    """Raise InputError unless volatility3 is there and reads the file as symbols for Linux."""
    if not has_volatility():
        raise InputError("--symbols needs volatility3: install Pudica with its `guest` extra")
    try:
        _context_with(symbols).symbol_space.get_type("linux!task_struct")
    except Exception:
        raise InputError(f"cannot read {symbols} as a volatility3 symbol table for Linux") from None


def _context_with(symbols: Path) -> Any:
    from volatility3.framework import contexts
    from volatility3.framework.symbols import linux
    from volatility3.framework.symbols.linux.extensions import network  # noqa: F401

    logging.getLogger("volatility3").addHandler(logging.NullHandler())
    context, address = contexts.Context(), symbols.absolute().as_uri()
    context.symbol_space.append(
        linux.LinuxKernelIntermedSymbols(context, "linux", "linux", address, validate=False)
    )
    return context


def _text(data: Any) -> str:
    return bytes(int(each) & 255 for each in data).partition(b"\0")[0].decode(errors="replace")


class _Kernel:
    def __init__(self, dump: Path, symbols: Path) -> None:
        from volatility3.framework.automagic.linux import LinuxIntelStacker
        from volatility3.framework.layers import elf, lime, physical

        self._context = context = _context_with(symbols)
        context.config["file.location"] = dump.absolute().as_uri()
        context.add_layer(physical.FileLayer(context, "file", "file"))
        formats: dict[bytes, Any] = {b"\x7fELF": elf.Elf64Layer, b"EMiL": lime.LimeLayer}
        self._memory = "file"
        if layer := formats.get(context.layers["file"].read(0, 4)):
            context.config["memory.base_layer"], self._memory = "file", "memory"
            context.add_layer(layer(context, "memory", "memory"))
        moved, self._shift = LinuxIntelStacker.find_aslr(context, "linux", self._memory)
        root = self._address("init_top_pgt") - self._shift + moved
        self._virtual = self._paging("virtual", LinuxIntelStacker.virtual_to_physical_address(root))
        self._extents: list[tuple[int, int, Place]] = []
        for walk in (self._tasks, self._mappings, self._modules, self._areas, self._static):
            # A running guest changes its lists meanwhile, and other versions lay them out anew.
            try:
                for space, start, size, owner in walk():
                    pieces = space.mapping(start, size, ignore_errors=True)
                    self._extents += [(at, length, owner) for _, _, at, length, _ in pieces]
            except Exception:
                continue

    def owner(self, address: int) -> Place | None:
        named = (owner for at, size, owner in self._extents if 0 <= address - at < size)
        return next(named, None) or (FREE_PAGE if self._is_free(address) else None)

    def _is_free(self, address: int) -> bool:
        try:
            size = self._context.symbol_space.get_type("linux!page").size
            table = int(self._symbol("long unsigned int", "vmemmap_base"))
            page = self._context.object("linux!page", "virtual", table + address // PAGE * size)
            # The later pages of a compound page count no references of their own.
            return bool(page._refcount.counter == 0 and not page.compound_head & 1)
        except Exception:
            return False

    def _paging(self, name: str, root: int) -> Any:
        from volatility3.framework.layers import intel

        self._context.config[f"{name}.memory_layer"] = self._memory
        self._context.config[f"{name}.page_map_offset"] = root
        self._context.add_layer(intel.LinuxIntel32e(self._context, name, name))
        return self._context.layers[name]

    def _address(self, symbol: str) -> int:
        return int(self._context.symbol_space.get_symbol(f"linux!{symbol}").address + self._shift)

    def _symbol(self, kind: str, symbol: str, offset: int = 0) -> Any:
        return self._context.object(f"linux!{kind}", "virtual", self._address(symbol) + offset)

    def _processes(self) -> Iterator[tuple[Any, str]]:
        first = self._symbol("task_struct", "init_task")
        for task in first.tasks.to_list("linux!task_struct", "tasks"):
            yield task, f"{_text(task.comm)} (pid {task.pid})"

    def _tasks(self) -> Iterator[Extent]:
        for process, name in self._processes():
            stack = Place(f"kernel stack of {name}", Region.STACK)
            registers = Place(f"saved registers of {name}", Region.REGISTER)
            for task in process.signal.thread_head.to_list("linux!task_struct", "thread_node"):
                yield self._virtual, int(task.stack), KERNEL_STACK_SIZE, stack
                yield self._virtual, task.vol.offset, task.vol.size, registers

    def _mappings(self) -> Iterator[Extent]:
        for task, name in self._processes():
            if not task.mm:
                continue
            space = self._paging(f"process{task.pid}", self._virtual.translate(task.mm.pgd)[0])
            for area in task.mm.get_vma_iter():
                start, size = int(area.vm_start), area.vm_end - area.vm_start
                region, title = self._kind_of(task, area)
                yield space, start, min(size, MAX_MAPPING), Place(f"{title} of {name}", region)

    def _kind_of(self, task: Any, area: Any) -> tuple[Region, str]:
        if area.vm_file:
            name = area.vm_file.f_path.dentry.d_name.name
            return Region.MAPPING, f"mapping {_text(self._virtual.read(int(name), 64, pad=True))}"
        if area.vm_start <= task.mm.start_stack < area.vm_end:
            return Region.STACK, "stack"
        if area.vm_start < task.mm.brk and area.vm_end > task.mm.start_brk:
            return Region.HEAP, "heap"
        return Region.MAPPING, f"anonymous mapping at {area.vm_start:#x}"

    def _modules(self) -> Iterator[Extent]:
        for module in self._symbol("list_head", "modules").to_list("linux!module", "list"):
            extent = int(module.get_module_base()), int(module.get_core_size())
            yield self._virtual, *extent, Place(f"module {_text(module.name)}", Region.KERNEL)

    def _areas(self) -> Iterator[Extent]:
        modules = list(self._modules())
        for area in self._symbol("list_head", "vmap_area_list").to_list("linux!vmap_area", "list"):
            caller = int(area.vm.caller) if area.vm else 0
            for _, start, size, module in modules:
                if 0 <= caller - start < size:
                    extent = int(area.va_start), area.va_end - area.va_start
                    yield self._virtual, *extent, Place(f"vmalloc area of {module}", Region.KERNEL)

    def _static(self) -> Iterator[Extent]:
        log = (self._symbol("long unsigned int", "log_buf"), self._symbol("int", "log_buf_len"))
        yield self._virtual, int(log[0]), int(log[1]), KERNEL_LOG
        unit = int(self._symbol("int", "pcpu_unit_size"))
        for cpu in range(int(self._symbol("unsigned int", "nr_cpu_ids"))):
            start = int(self._symbol("long unsigned int", "__per_cpu_offset", 8 * cpu))
            yield self._virtual, start, unit, Place(f"per-CPU data of CPU {cpu}", Region.KERNEL)
        for start, end in (map(self._address, bounds) for bounds in STATIC_SECTIONS):
            yield (
                self._virtual,
                start,
                end - start,
                Place("the kernel's static memory", Region.KERNEL),
            )
