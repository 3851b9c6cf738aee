"""A copy of /sys/class/powercap, for a machine with two packages."""

RANGE_UJ = 262_143_328_850
ZONES = {
    "intel-rapl/intel-rapl:0": "package-0",
    "intel-rapl/intel-rapl:0/intel-rapl:0:0": "core",
    "intel-rapl/intel-rapl:0/intel-rapl:0:1": "dram",
    "intel-rapl/intel-rapl:1": "package-1",
    "intel-rapl/intel-rapl:2": "psys",
    "intel-rapl-mmio/intel-rapl-mmio:0": "package-0",
}


class Powercap:
    def __init__(self, parent):
        self.root, self.folders = parent / "powercap", {}
        for path, name in ZONES.items():
            folder = self.root / path
            folder.mkdir(parents=True)
            (self.root / folder.name).symlink_to(folder)
            files = {"name": name, "energy_uj": 0, "max_energy_range_uj": RANGE_UJ, "enabled": 1}
            for file, value in files.items():
                (folder / file).write_text(f"{value}\n")
            self.folders[folder.name] = folder

    def add(self, zone, joules):
        counter = self.folders[zone] / "energy_uj"
        counter.write_text(f"{(int(counter.read_text()) + round(joules * 1e6)) % RANGE_UJ}\n")
