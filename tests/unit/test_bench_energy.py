"""The reader of RAPL, on folders that are laid out as Linux's powercap.rst describes."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from pudica.lab.bench.cost import energy
from pudica.lab.bench.cost.energy import Meter
from support.powercap import RANGE_UJ, Powercap


@pytest.fixture
def powercap(tmp_path, monkeypatch):
    tree = Powercap(tmp_path)
    tree.now = 100.0
    monkeypatch.setattr(energy, "POWERCAP", tree.root)
    monkeypatch.setattr(energy, "time", SimpleNamespace(monotonic=lambda: tree.now))
    return tree


def passing(powercap, seconds, joules):
    powercap.now += seconds
    for zone, each in joules.items():
        powercap.add(zone, each)


def calibrated(powercap):
    return Meter.calibrated(lambda: passing(powercap, 2, {"intel-rapl:0": 6, "intel-rapl:1": 4}))


@pytest.mark.parametrize("has_links", [True, False])
def test_packages_and_dram_count_once_and_idle_power_not_at_all(powercap, has_links):
    if not has_links:
        for link in powercap.root.glob("*:*"):
            link.unlink()
    meter = calibrated(powercap)
    assert meter.idle_watts == 5 and "5.0 W" in meter.note
    mark = meter.mark()
    passing(powercap, 3, {zone: 100 * 2**number for number, zone in enumerate(powercap.folders)})
    package_0, dram, package_1 = 100, 400, 800
    assert meter.joules_since(mark) == pytest.approx(package_0 + dram + package_1 - 3 * 5)


def test_a_counter_wraps(powercap):
    powercap.add("intel-rapl:0", RANGE_UJ / 1e6 - 10)
    meter = calibrated(powercap)
    mark = meter.mark()
    passing(powercap, 1, {"intel-rapl:0": 50})
    assert meter.mark().microjoules[0] < mark.microjoules[0]
    assert meter.joules_since(mark) == pytest.approx(45)


def test_a_counter_that_goes_away_gives_no_figure(powercap):
    meter = calibrated(powercap)
    mark = meter.mark()
    (powercap.folders["intel-rapl:1"] / "energy_uj").unlink()
    assert meter.joules_since(mark) is None


def test_counters_that_stand_still_are_unavailable(powercap):
    meter = Meter.calibrated(lambda: passing(powercap, 1, {}))
    assert "do not advance" in meter.note and meter.joules_since(meter.mark()) is None


@pytest.mark.parametrize(
    ("file", "text"), [("energy_uj", ""), ("max_energy_range_uj", "0"), ("energy_uj", "x")]
)
def test_one_bad_zone_makes_it_unavailable(powercap, file, text):
    (powercap.folders["intel-rapl:0:1"] / file).write_text(text)
    meter = calibrated(powercap)
    assert "unavailable" in meter.note and meter.joules_since(meter.mark()) is None


def test_counters_for_root_alone(powercap, monkeypatch):
    def read_text(path, read=Path.read_text):
        if path.name == "energy_uj":
            raise PermissionError
        return read(path)

    monkeypatch.setattr(Path, "read_text", read_text)
    assert "may not read" in Meter.calibrated(pytest.fail).note


def test_no_powercap(tmp_path, monkeypatch):
    monkeypatch.setattr(energy, "POWERCAP", tmp_path / "none")
    assert "no RAPL" in Meter.calibrated(pytest.fail).note
