"""What the scripts would install on each distribution. The tools that install are fakes."""

import subprocess
from pathlib import Path

import pytest

from pudica.targets.guest import kernel
from support.tools import TESTS

RELEASES = {
    "debian": 'ID=debian\nVERSION_ID="12"\nVERSION_CODENAME=bookworm\n',
    "jammy": 'ID=ubuntu\nVERSION_ID="22.04"\nVERSION_CODENAME=jammy\nUBUNTU_CODENAME=jammy\n',
    "noble": 'ID=ubuntu\nVERSION_ID="24.04"\nVERSION_CODENAME=noble\nUBUNTU_CODENAME=noble\n',
    "mint": 'ID=linuxmint\nID_LIKE="ubuntu debian"\nUBUNTU_CODENAME=jammy\n',
}
# An ordinary user, on a machine with no package but those of the programs in $present.
FAKES = """
id() { echo 1000; }
sudo() { echo "sudo $*" >&2; return ${sudo_status:-0}; }
dpkg-query() { return 1; }
cargo() { if [ "$1" = --version ]; then echo "cargo $rust (x)"; else echo "cargo $*"; fi; }
command() { [[ " apt-get $present " == *" $2 "* ]]; }
"""


def shell(folder, release, command, present="", rust="", **variables):
    (folder / "os-release").write_text(RELEASES[release])
    variables |= {"os_release": str(folder / "os-release"), "present": present, "rust": rust}
    script = f"set -euo pipefail; source {TESTS.parent}/scripts/setup.sh; {FAKES}\n{command}"
    environment = variables | {"PATH": "/usr/bin:/bin"}
    return subprocess.run(
        ["bash", "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )


def installed(done):
    lines = [line for line in done.stderr.splitlines() if line.startswith("sudo env")]
    return {name for line in lines for name in line.partition("-recommends ")[2].split()}


@pytest.mark.parametrize(
    ("release", "need", "packages"),
    [
        ("debian", "perf", "linux-perf"),
        ("noble", "perf", "linux-tools-generic"),
        ("debian", "chromium", "chromium chromium-driver"),
        ("jammy", "chromium", ""),
        ("jammy", "headers", "linux-headers-generic"),
        ("mint", "clang", "clang g++ llvm-dev libstdc++-12-dev"),
        ("noble", "clang", "clang g++ llvm-dev"),
    ],
)
def test_the_package_for_a_need(folder, release, need, packages):
    done = shell(folder, release, f"packages_for {need}")
    assert (done.returncode, done.stdout.strip()) == (0, packages)


@pytest.mark.parametrize(
    ("release", "rust", "packages"),
    [
        ("debian", "", {"cargo-web"}),
        ("debian", "1.65.0", {"cargo-web"}),
        ("jammy", "", {"cargo"}),
        ("noble", "1.75.0", set()),
        ("debian", "1.100.0", set()),
    ],
)
def test_bgrep_is_built_as_the_user_with_a_cargo_that_can(folder, release, rust, packages):
    done = shell(folder, release, "install_cross_checks", rust=rust)
    assert (done.returncode, installed(done)) == (0, packages | {"aeskeyfind"})
    assert done.stderr.splitlines()[-1].startswith("cargo install")


def test_tools_that_are_there_cost_nothing(folder):
    done = shell(folder, "noble", "install_cross_checks", present="aeskeyfind bgrep")
    assert (done.returncode, done.stderr) == (0, "")


def test_without_sudo_bgrep_is_still_built_and_the_lack_is_told(folder):
    command = "install_cross_checks || echo lacking"
    done = shell(folder, "noble", command, rust="1.80.0", sudo_status="1")
    assert done.stdout == "lacking\n"
    assert done.stderr.splitlines()[-1].startswith("cargo install")


@pytest.mark.parametrize("present", ["", "busybox"])
def test_a_busybox_that_is_there_is_not_replaced(folder, present):
    packages = installed(shell(folder, "noble", "install_lab_packages", present))
    assert {"linux-source", "qemu-system-x86", "llvm-dev"} <= packages
    assert ("busybox" in packages) == (not present)


@pytest.mark.parametrize(
    ("archive", "added"),
    [("5.15.0.tar.bz2", "CONFIG_DEBUG_INFO=y\n"), ("6.1.tar.xz", ""), ("6.8.0.tar.bz2", "")],
)
def test_options_for_the_kernels_version(archive, added):
    options = kernel.configuration(Path(f"/usr/src/linux-source-{archive}"))
    assert options == kernel.CONFIG.read_text() + added
