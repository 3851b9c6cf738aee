"""`pudica doctor`: shows what this machine can do."""

import json
from dataclasses import asdict

from pudica.lab.commands.common import Json

FEATURES = {
    "rtm": "a real RTM transaction commits",
    "aesni": "AES-NI",
    "adx": "MULX and ADX",
    "ifma": "AVX-512 IFMA",
    "memfd_secret": "memfd_secret",
    "protection_keys": "protection keys",
    "ptrace": "child processes can be traced",
    "kernel_cores": "the kernel writes cores to the working directory",
}


def doctor(as_json: Json = False) -> None:
    """Show what this machine can do, and the fix for what it cannot."""
    from pudica.targets.guest.image import guest_lacks
    from pudica.targets.host.machine import this_machine
    from pudica.targets.unwinding.requirements import explain_lacks

    machine = this_machine()
    if as_json:
        print(json.dumps(asdict(machine), indent=2))
        return
    print(f"{machine.cpu}, microcode {machine.microcode}, Linux {machine.kernel}\n")
    for feature, title in FEATURES.items():
        present = getattr(machine, feature)
        print(f"{'yes' if present else 'NO':4}{title}")
        if not present:
            print(f"    fix: {machine.fix_for(feature)}")
    for title, lacking in (
        ("the guest can be built and run", guest_lacks()),
        ("check --explain has libdw, fixed addresses and watchpoints", explain_lacks()),
    ):
        print(f"{'NO' if lacking else 'yes':4}{title}")
        if lacking:
            print(f"    fix: {lacking.partition(': ')[2]}")
    print("\nLeaks that transactions do not cover:")
    for name, state in machine.vulnerabilities.items():
        print(f"    {name}: {state}")
    if machine.rtm:
        print("\nTransactions run on this CPU, so their evidence is native.")
    elif machine.rtm_hidden:
        print("\nThe lab uses the RTM model, as asked; `pudica serve` still uses the CPU.")
    else:
        print("\n`pudica run` uses the RTM model here, and `pudica serve` refuses to start.")
    if not machine.protection_keys:
        print(
            "Protection keys are modelled here, for `over-read` and for `pudica check` on programs "
            "from `pudica cc`; that evidence is `model`.\n"
            "Outside the lab, `pudica serve` and such programs need --accept-weak-storage."
        )
