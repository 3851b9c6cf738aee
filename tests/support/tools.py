"""Running the command, and building the tests' C programs."""

import json
import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path

TESTS = Path(__file__).parent.parent
NATIVE = TESTS.parent / "native"
PUDICA = [sys.executable, "-P", "-m", "pudica.lab"]
# With the same {aes} every time. A fresh key may happen to match a byte beside its copy too, and
# its finding then has another form, or starts in the neighbouring variable or register.
_SEEDED = (
    "import os, random, pudica.lab.cli as c; os.urandom = random.Random(1).randbytes; c.main()"
)
SEEDED_PUDICA = [sys.executable, "-P", "-c", _SEEDED]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

# A shell's background job starts with SIGINT ignored, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pudica(*arguments, prefix=(), seeded=False, **options):
    options.setdefault("timeout", 300)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    argv = [*prefix, *(SEEDED_PUDICA if seeded else PUDICA), *map(str, arguments)]
    result = subprocess.run(argv, capture_output=True, **options)
    result.stdout, result.stderr = result.stdout.decode("latin-1"), result.stderr.decode()
    assert "Traceback" not in result.stderr, result.stderr
    return result


def report_of(command, *arguments, **options):
    result = pudica(*command.split(), "--json", *arguments, **options)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert result.returncode == {"pass": 0, "fail": 1, "inconclusive": 3}[report["verdict"]]
    return report


def assert_refused(result, cause):
    assert result.returncode == 2, result.stderr
    assert cause in result.stderr
    assert result.stdout == ""


def compile_c(output, *arguments):
    if not output.exists():
        flags = ["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-pthread"]
        subprocess.run(["gcc", *flags, "-o", output, *arguments], check=True)
    return output


def program(build_folder, name, *flags):
    suffix = "".join(filter(str.isalnum, "".join(flags)))
    return compile_c(build_folder / f"{name}{suffix}", TESTS / "programs" / f"{name}.c", *flags)


def without_protection_keys(build_folder):
    """Return what to put before a command, for pkey_alloc to fail in it."""
    return [str(program(build_folder, "without")), "330"]


def core_sources():
    return [p for p in sorted((NATIVE / "core").glob("*.[cS]")) if p.name != "transaction.S"]


def ubuntu_release():
    """Such as "noble"; on Debian, nothing."""
    return platform.freedesktop_os_release().get("UBUNTU_CODENAME", "")


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def children_of(pid):
    """Direct children, of any of its threads."""
    found = []
    for entry in filter(str.isdecimal, os.listdir("/proc")):
        try:
            if f"\nPPid:\t{pid}\n" in Path("/proc", entry, "status").read_text():
                found.append(int(entry))
        except OSError:
            continue
    return found


def descendants_of(pid):
    return [each for child in children_of(pid) for each in (child, *descendants_of(child))]


def is_running(pid):
    try:
        return "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False
