"""ZMM16-31 around the modelled transactions of a real thread."""

import subprocess

import pytest

from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.model import wide_registers
from pudica.targets.model.hooks import ModelError
from pudica.targets.model.interpreter import WIDE
from pudica.targets.model.process import ModelWatcher
from pudica.targets.model.transaction import ModelSettings
from pudica.targets.model.wide_registers import (
    component_offset,
    read_component,
    run_in_thread,
    write_component,
)
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.supervisor import Command, Supervisor, Watcher
from pudica.validators.dumps import xsave
from pudica.validators.errors import PudicaError
from support.keys import seeded_key
from support.scans import noise, scan_bytes
from support.services import service_of
from support.tools import program

# The first and the last lane of three vectors. The program starts from 1,8.
ON_AVX512 = {
    "wiped": "2,16 0,0 0,0",
    "left_and_read": "2,16 0,0 0,0",
    "carried_in": "2,16 2,16 0,0",
    "aborted": "1,8 0,0 0,0",
}


def traced(folder, argv, watcher):
    with (
        (folder / "out").open("w") as out,
        Supervisor(Command([*map(str, argv)], descriptors={1: out.fileno()}), [watcher]) as run,
    ):
        assert run.finished.wait(60)
    return (folder / "out").read_text().strip(), run.error


def under_model(build_folder, folder, use):
    watcher = ModelWatcher(ModelSettings())
    try:
        return traced(folder, [program(build_folder, "wide_registers", "-mrtm"), use], watcher)
    finally:
        watcher.close()


@pytest.mark.needs("ifma")
@pytest.mark.parametrize("use", ON_AVX512)
def test_the_model_uses_the_threads_own(build_folder, folder, use):
    assert under_model(build_folder, folder, use) == (ON_AVX512[use], None)


@pytest.mark.needs("ifma", "rtm")
@pytest.mark.parametrize("use", ON_AVX512)
def test_hardware_does_the_same(build_folder, use):
    argv = [program(build_folder, "wide_registers", "-mrtm"), use]
    assert subprocess.check_output(argv, text=True).strip() == ON_AVX512[use]


def test_without_them_a_leftover_is_a_model_error(build_folder, folder, monkeypatch):
    monkeypatch.setattr(wide_registers, "component_offset", lambda _: 0)
    assert under_model(build_folder, folder, "wiped") == (ON_AVX512["wiped"], None)
    output, error = under_model(build_folder, folder, "left")
    assert output == ""
    assert isinstance(error, ModelError)
    assert "left data in ZMM17, which no capture can show" in str(error)


@pytest.mark.needs("aesni")
def test_the_service_signs_on_ifma_under_the_model(folder):
    key = seeded_key(2048)
    numbers, keys = key.private_numbers(), LabKeys.of({"k": key})
    service = service_of("pudica-service", keys, folder, modelled=True, flags=["--back-end=ifma"])
    service.model.abort_rate = 0.3
    with service, service.connect() as client:
        for number in range(2, 6):
            result = client.private_operation("k", number.to_bytes(256))
            assert int.from_bytes(result) == pow(number, numbers.d, numbers.public_numbers.n)


class Rewriter(Watcher):
    """Swaps the upper halves of YMM0-15 at each breakpoint, as the model does ZMM16-31."""

    def __init__(self, content):
        self.content, self.found = content, []

    def on_signal(self, supervisor, process, tid, number):
        self.found.append(read_component(tid, xsave.AVX))
        write_component(tid, xsave.AVX, self.content)
        return True


@pytest.mark.needs("adx")  # every such CPU has AVX
def test_a_component_goes_through_the_real_kernel(build_folder, folder):
    rewriter = Rewriter(b"".join(lane.to_bytes(8, "little") for lane in range(100, 132)))
    output = traced(folder, [program(build_folder, "upper_halves")], rewriter)
    assert output == ("0 0 106 107\n1 2 106 107", None)
    assert rewriter.found[0] == bytes(256)
    assert memoryview(rewriter.found[1]).cast("Q")[4:10].tolist() == [104, 105, 3, 4, 108, 109]
    assert component_offset(xsave.AVX) == 576


class FakeThread:
    """A thread's XSAVE area in another CPU's layout. As on a CPU, unused parts hold stale bytes."""

    def __init__(self, monkeypatch, size, offset, in_use):
        self.area = bytearray(noise(size))
        self.area[512:576] = (0x67 | in_use << 7).to_bytes(64, "little")
        self.writes = 0
        monkeypatch.setattr(wide_registers, "component_offset", {7: offset}.get)
        monkeypatch.setattr(ptrace, "get_register_set", lambda *_: bytes(self.area))
        monkeypatch.setattr(ptrace, "set_register_set", self.set)

    def set(self, _tid, _kind, area):
        assert len(area) == len(self.area), "Linux takes only a whole area"
        self.area[:], self.writes = area, self.writes + 1


LAYOUTS = {"Ice Lake": (2696, 1664), "Sapphire Rapids": (11008, 1664), "Zen 4": (2440, 1408)}


@pytest.mark.parametrize("in_use", [False, True])
@pytest.mark.parametrize("cpu", LAYOUTS)
def test_each_layout_of_the_xsave_area(monkeypatch, cpu, in_use):
    size, offset = LAYOUTS[cpu]
    thread = FakeThread(monkeypatch, size, offset, in_use)
    expected, limbs = bytearray(thread.area), noise(64, 1)
    if not in_use:
        expected[offset : offset + 1024] = bytes(1024)

    def leaves_limbs(registers):
        held = b"".join(registers[name].to_bytes(64, "little") for name in WIDE)
        assert held == expected[offset : offset + 1024]
        return registers | {"zmm20": int.from_bytes(limbs, "little")}

    run_in_thread(lambda registers: registers, {}, 1)
    assert thread.writes == 0
    run_in_thread(leaves_limbs, {}, 1)
    expected[offset + 256 : offset + 320], expected[512] = limbs, 0xE7
    assert thread.area == expected
    thread.area[464:472] = (0x2E7).to_bytes(8, "little")
    assert xsave.register_at(thread.area.index(limbs), bytes(thread.area), {}) == "ZMM20"


def test_an_area_that_does_not_hold_them_is_an_error(monkeypatch):
    FakeThread(monkeypatch, 2440, 1664, True)
    with pytest.raises(PudicaError, match="has no registers at 1664"):
        run_in_thread(lambda registers: registers, {}, 1)
    FakeThread(monkeypatch, 2696, 1664, True)
    monkeypatch.setattr(ptrace, "set_register_set", lambda *_: None)
    with pytest.raises(ModelError, match="did not take"):
        run_in_thread(lambda registers: registers | {"zmm16": 1}, {}, 1)


@pytest.mark.needs("aesni")
@pytest.mark.parametrize(("build", "leaks"), [("lab-peapods-nowipe", True), ("lab-peapods", False)])
def test_the_scanner_knows_the_field_that_the_real_core_builds(folder, build, leaks):
    keys, flags = LabKeys.of({"k": seeded_key(2048)}), ["--back-end=ifma"]
    with service_of(build, keys, folder, modelled=True, flags=flags, threads=1) as service:
        with service.connect() as client:
            client.private_operation("k", (2).to_bytes(256))
        (span,) = service.workspaces()
        findings = scan_bytes(service.memory.read(span.address, span.size)).findings
    pairs = {f.encoding.partition(",")[0] for f in findings if "interleaved" in f.encoding}
    assert pairs == ({"p and q", "scaled p and q", "-1/p and -1/q"} if leaks else set())
