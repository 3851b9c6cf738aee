"""The wall and CPU time of `pudica run` and `pudica run --all`, and their dearest cases.

All that is built on demand is built first. Use a machine that has no other work.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter

from pudica.targets.host.capacity import usable_cores
from pudica.targets.host.identity import machine_identity

PUDICA = [sys.executable, "-m", "pudica.lab"]
DEAREST = 10


def measure(arguments: list[str]) -> bool:
    """Run the command, print its figures, and return whether it passed."""
    before = os.times()
    done = subprocess.run([*PUDICA, "run", "--json", *arguments], capture_output=True, text=True)
    after = os.times()
    if not done.stdout:
        raise SystemExit(done.stderr)
    report = json.loads(done.stdout)
    wall, cpu = after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4])
    print(f"\n{' '.join(['pudica run', *arguments])}: {wall:.1f} s, and {cpu:.1f} s of CPU time")
    print(f"{report['verdict']}: {report['reason']}")

    costs = [(case["details"].get("cpu_seconds", 0), case) for case in report["cases"]]
    print(f"{'case':32}{'wall s':>8}{'CPU s':>8}")
    for seconds, case in sorted(costs, key=lambda cost: -cost[0])[:DEAREST]:
        print(f"{case['attack'] + ' on ' + case['target']:32}{case['seconds']:8.1f}{seconds:8.1f}")
    attacks: Counter[str] = Counter()
    for seconds, case in costs:
        attacks[case["attack"]] += seconds
    print("CPU s by attack:", ", ".join(f"{name} {s:.0f}" for name, s in attacks.most_common()))
    print(f"CPU s outside the cases (start-up, timing, reports): {cpu - attacks.total():.0f}")
    for _, case in costs:
        if case["verdict"] not in ("pass", "exposed"):
            print(f"{case['attack']} on {case['target']}: {case['verdict']}: {case['reason']}")
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out `pudica run --all`")
    parser.add_argument("--jobs", metavar="N", help="cases at once, as for `pudica run`")
    options = parser.parse_args()
    print(f"{machine_identity()['cpu']}, {usable_cores()} cores, load {os.getloadavg()[0]:.1f}")
    if not options.quick:
        subprocess.run([*PUDICA, "guest", "build"], check=True, capture_output=True)
    jobs = ["--jobs", options.jobs] if options.jobs else []
    passed = [measure(jobs)] + ([] if options.quick else [measure(["--all", *jobs])])
    # The time of a run that did not pass says little.
    raise SystemExit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
