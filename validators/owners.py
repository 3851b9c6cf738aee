"""Names the owner of a physical address in a guest's dump, with volatility3."""

import importlib.util
import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pudica.validators.btf import symbol_table

PAGE = 4096
KERNEL_TEXT = 0xFFFF_FFFF_8000_0000
KERNEL_STACK_SIZE = 4 * PAGE

Namer = Callable[[int], str]
Extent = tuple[int, int, str]  # start, size, owner


def owner_namer(dump: Path, btf: Path, symbols: Mapping[str, int]) -> Namer:
    """For raw and ELF dumps. It does no work until asked; without volatility3 it names nothing."""

    @cache
    def extents() -> list[Extent]:
        if not importlib.util.find_spec("volatility3"):
            return []
        with tempfile.NamedTemporaryFile("w", suffix=".json") as table:
            json.dump(symbol_table(btf.read_bytes(), symbols), table)
            table.flush()
            return _Kernel(dump, Path(table.name), symbols).extents()

    return lambda address: next((o for at, size, o in extents() if 0 <= address - at < size), "")


class _Kernel:
    def __init__(self, dump: Path, table: Path, symbols: Mapping[str, int]) -> None:
        from volatility3.framework import contexts
        from volatility3.framework.layers import elf, intel, physical
        from volatility3.framework.symbols import linux
        from volatility3.framework.symbols.linux.extensions import network  # noqa: F401

        logging.getLogger("volatility3").addHandler(logging.NullHandler())
        self._symbols = symbols
        context: Any = contexts.Context()
        context.config["file.location"] = dump.absolute().as_uri()
        context.add_layer(physical.FileLayer(context, "file", "file"))
        self._file = context.layers["file"]
        if is_elf := self._file.read(0, 4) == b"\x7fELF":
            context.config["elf.base_layer"] = "file"
            context.add_layer(elf.Elf64Layer(context, "elf", "elf"))
        context.config["virtual.memory_layer"] = "elf" if is_elf else "file"
        context.config["virtual.page_map_offset"] = symbols["init_top_pgt"] - KERNEL_TEXT
        context.add_layer(intel.LinuxIntel32e(context, "virtual", "virtual"))
        context.symbol_space.append(
            linux.LinuxKernelIntermedSymbols(
                context, "linux", "linux", table.as_uri(), validate=False
            )
        )
        self._context = context

    def extents(self) -> list[Extent]:
        from volatility3.framework.exceptions import VolatilityException

        found: list[Extent] = []
        layer = self._context.layers["virtual"]
        for walk in (self._tasks, self._modules_and_areas, self._static):
            try:
                for start, size, owner in walk():
                    pieces = layer.mapping(start, size, ignore_errors=True)
                    found += [(physical, length, owner) for _, _, physical, length, _ in pieces]
            # A running guest changes its lists meanwhile, and other versions lay them out anew.
            except (VolatilityException, AttributeError, KeyError):
                continue
        self._file.destroy()
        return found

    def _object(self, kind: str, symbol: str, offset: int = 0) -> Any:
        return self._context.object(f"linux!{kind}", "virtual", self._symbols[symbol] + offset)

    @staticmethod
    def _text(characters: Any) -> str:
        return (
            bytes(int(each) & 255 for each in characters)
            .partition(b"\0")[0]
            .decode(errors="replace")
        )

    def _tasks(self) -> Iterator[Extent]:
        for task in self._object("task_struct", "init_task").tasks.to_list(
            "linux!task_struct", "tasks"
        ):
            name = f"{self._text(task.comm)} (pid {task.pid})"
            yield int(task.stack), KERNEL_STACK_SIZE, f"kernel stack of {name}"
            yield task.vol.offset, task.vol.size, f"task_struct and saved registers of {name}"

    def _modules_and_areas(self) -> Iterator[Extent]:
        modules = [
            (int(module.get_module_base()), int(module.get_core_size()), self._text(module.name))
            for module in self._object("list_head", "modules").to_list("linux!module", "list")
        ]
        yield from ((start, size, f"module {name}") for start, size, name in modules)
        for area in self._object("list_head", "vmap_area_list").to_list("linux!vmap_area", "list"):
            caller = int(area.vm.caller) if area.vm else 0
            for start, size, name in modules:
                if 0 <= caller - start < size:
                    yield (
                        int(area.va_start),
                        area.va_end - area.va_start,
                        f"vmalloc area of module {name}",
                    )

    def _static(self) -> Iterator[Extent]:
        log_size = int(self._object("unsigned int", "log_buf_len"))
        yield self._symbols["__log_buf"], log_size, "the kernel's log"
        unit = int(self._object("int", "pcpu_unit_size"))
        for cpu in range(int(self._object("unsigned int", "nr_cpu_ids"))):
            start = int(self._object("long unsigned int", "__per_cpu_offset", 8 * cpu))
            yield start, unit, f"per-CPU data of CPU {cpu}, with its NMI stack and crash notes"
        start = self._symbols["_text"]
        yield start, self._symbols["_end"] - start, "the kernel's static memory"
