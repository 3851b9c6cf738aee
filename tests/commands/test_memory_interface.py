"""A process, a guest's RAM and a replica are read and written in the same way."""

from contextlib import closing

import pytest

from pudica.targets.guest.ram import RAM_SIZE, Ram
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.memory import Span
from pudica.targets.model.transaction import ModelSettings
from pudica.targets.replica.program import load_program
from pudica.targets.replica.sandbox import Sandbox
from pudica.validators.capture import MemoryCapture
from pudica.validators.common.native import native_file
from pudica.validators.errors import PudicaError
from pudica.validators.places import Place, Region
from support.keys import seeded_key
from support.services import service_of

DATA = bytes(range(1, 17))


@pytest.fixture(
    params=[pytest.param("process", marks=pytest.mark.needs("aesni", "ptrace")), "guest", "replica"]
)
def memory_and_end(request, folder):
    """A memory, the end of a writable range after which it has nothing, and a write's error."""
    if request.param == "process":
        with service_of(
            "lab-peapods-notsx", LabKeys.of({"k": seeded_key(1024)}), folder
        ) as service:
            (stack,) = (each for each in service.memory.mappings() if each.region is Region.STACK)
            yield service.memory, stack.end, OSError
    elif request.param == "guest":
        with closing(Ram()) as ram:
            yield ram, RAM_SIZE, PudicaError
    else:
        sandbox = Sandbox(load_program(native_file("pudica-service")), ModelSettings(), 0, False)
        yield sandbox, sandbox.program.base + len(sandbox.memory), PudicaError


def test_what_is_written_is_read(memory_and_end):
    memory, end, _ = memory_and_end
    memory.write(end - 16, DATA)
    assert memory.read(end - 16, 16) == DATA
    assert memory.read_word(end - 8) == int.from_bytes(DATA[8:], "little")


def test_a_read_stops_at_the_end_and_a_write_past_it_is_an_error(memory_and_end):
    memory, end, error = memory_and_end
    assert (len(memory.read(end - 4, 16)), memory.read(end, 16), memory.read(-8, 4)) == (
        4,
        b"",
        b"",
    )
    with pytest.raises(error):
        memory.write(end - 4, DATA)


def test_a_span_is_copied_with_its_place_and_a_short_one_is_told(memory_and_end):
    (memory, end, _), capture, place = memory_and_end, MemoryCapture("c"), Place("p", Region.HEAP)
    memory.write(end - 16, DATA)
    whole = [memory.copy_into(capture, Span(place, end - 16, size)) for size in (16, 17)]
    assert whole == [True, False]
    assert b"".join(chunk.data for chunk in capture.chunks()) == DATA * 2
    assert capture.locate(20) == place.at(end - 12)
