"""replay.py TARGET: stops a signer twice, lets forge.py in this folder change its RAM, and goes on.

Without a forge.py, it writes one to start from.
"""

import random
import runpy
import sys
from operator import attrgetter
from pathlib import Path

from pudica.attacks.base import Scene
from pudica.attacks.hostile.forging import Fate, Forgery, Trials
from pudica.attacks.hostile.lines import busy_lines
from pudica.attacks.hostile.victim import Victim
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.processor import TARGETS
from pudica.targets.processor.service import ProcessorService
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.places import Region

DESIGNS = {target.name: target.design for target in TARGETS}
TO_START_FROM = '''def forge(ram, before, now):
    """`before` and `now` are the writes with which one line left the chip, at each stop."""
    for write in before:
        print(f"{len(write.data):4} bytes at {write.address:#x}")
    ram.write(before[0].address, before[0].data)
'''


def replay(target: str) -> Fate:
    """Return what came of forge.py on the target."""
    forge = runpy.run_path("forge.py")["forge"]
    keys, randomness = LabKeys.generate(1024), random.Random()
    service = ProcessorService(DESIGNS[target], keys)
    scene = Scene(service, Traffic(service, keys, 0), randomness, also=lambda _: service)

    def carry_out(victim: Victim, length: int) -> None:
        line = busy_lines(victim, length, randomness)[0]
        forge(victim.ram, line.before, line.now)

    trials = Trials(scene, Region.MAPPING, attrgetter("forged_line_at"))
    return trials.make(Forgery("a replay", "forge.py", carry_out))


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in DESIGNS:
        print(f"usage: replay.py TARGET, one of {', '.join(DESIGNS)}", file=sys.stderr)
        sys.exit(2)
    if not Path("forge.py").exists():
        Path("forge.py").write_text(TO_START_FROM)
    print(f"{sys.argv[1]}: {replay(sys.argv[1]).replace('_', ' ')}")
