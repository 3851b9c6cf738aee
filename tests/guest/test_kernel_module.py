"""The kernel module, in a real guest."""

import errno
import os
import random
import subprocess
import time
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

from pudica.attacks import kdump
from pudica.targets.guest.module import build_module
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.mimosa import MIMOSA, NOTSX
from pudica.targets.protocol.client import HASHES, Request, ServiceError, Status, pack_request
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.search.scanner import Scanner
from support.guests import PYTHON, debug_registers, guest_of, python_with_transports
from support.keys import seeded_key
from support.scans import scan_bytes, scan_file
from support.tools import (
    NATIVE,
    assert_refused,
    program,
    pudica,
    report_of,
    ubuntu_release,
    wait_until,
)

SIZES = (1024, 2048, 3072, 4096)
ONE = (1).to_bytes(128)


@pytest.fixture(scope="module")
def keys():
    return LabKeys.of({f"k{bits}": seeded_key(bits, 1, p_smaller=True) for bits in SIZES})


@pytest.fixture(scope="module")
def shared_guest(keys, build_folder, tmp_path_factory):
    files = python_with_transports()
    files["/bin/in_guest"] = program(build_folder, "in_guest", f"-I{NATIVE}").read_bytes()
    with guest_of(NOTSX, keys, tmp_path_factory.mktemp("guest"), files) as service:
        yield service


@pytest.fixture
def service(shared_guest, keys):
    """Each test starts unlocked, and must end without a complaint from the kernel."""
    assert shared_guest.unlock(keys.passphrase) == (0, "")
    yield shared_guest
    log = shared_guest.guest.run("dmesg -c")
    assert not any(word in log for word in ("Oops", "BUG", "WARNING:", "Call Trace")), log


def status_of(service):
    with service.connect() as client:
        try:
            assert client.private_operation("k1024", ONE) == ONE
        except ServiceError as error:
            return error.status
    return Status.OK


def assert_equals_openssl(client, keys, bits, hash_names):
    key, key_id = keys.private[f"k{bits}"], f"k{bits}"
    assert client.public_key(key_id) == key.public_key()
    for name in hash_names:
        algorithm = getattr(hashes, name.upper())()
        assert client.sign(key_id, b"m", hash=name) == key.sign(b"m", padding.PKCS1v15(), algorithm)
    block = b"\0" + random.Random(bits).randbytes(bits // 8 - 1)
    assert client.decrypt(key_id, block, padding="pkcs1") == key.decrypt(block, padding.PKCS1v15())


@pytest.mark.parametrize("bits", SIZES)
def test_results_equal_openssl(service, keys, bits):
    key, key_id = keys.private[f"k{bits}"].public_key(), f"k{bits}"
    with service.connect() as client:
        assert_equals_openssl(client, keys, bits, HASHES)
        mask = padding.MGF1(hashes.SHA384())
        signature = client.sign(key_id, b"m", padding="pss", hash="sha384")
        key.verify(signature, b"m", padding.PSS(mask, 48), hashes.SHA384())
        ciphertext = key.encrypt(b"m", padding.OAEP(mask, hashes.SHA1(), b"label"))
        assert (
            client.decrypt(key_id, ciphertext, hash="sha1", mask_hash="sha384", label=b"label")
            == b"m"
        )
        last = (key.public_numbers().n - 1).to_bytes(bits // 8)
        assert client.private_operation(key_id, last) == last


@pytest.mark.parametrize("splits", [None, 3])
def test_results_in_transactions(keys, folder, splits):
    with guest_of(MIMOSA, keys, folder, splits=splits) as service, service.connect() as client:
        for bits in SIZES:
            assert_equals_openssl(client, keys, bits, ["sha256"])
        statistics = client.statistics()
        assert (statistics.operations, statistics.commits) == (8, 4 + 8 * (splits or 1))


def test_garbage_ioctls(service):
    met = {int(word) for word in service.guest.run("in_guest garbage").split()}
    expected = {errno.EFAULT, errno.EINVAL, errno.EPROTO, errno.EMSGSIZE, errno.ENOTTY}
    assert met == expected | {0, errno.EKEYREJECTED}
    assert status_of(service) == Status.KEY_LOST
    assert debug_registers(service) == [bytes(16)] * 2


def test_rights(service):
    assert service.guest.run("in_guest rights").split() == [
        "EPERM",
        "EACCES",
        "ok",
        "EPERM",
        "EPERM",
    ]
    assert status_of(service) == Status.OK


def test_the_registers_are_reserved_until_unloading_clears_them(service, keys):
    assert debug_registers(service) == [keys.unlocked.master] * 2
    assert service.guest.run("in_guest breakpoints").split() == ["ENOSPC", "0", "ENOSPC"]
    assert status_of(service) == Status.OK
    service.guest.run("rmmod mimosa")
    assert debug_registers(service) == [bytes(16)] * 2
    assert service.guest.run("in_guest breakpoints").split() == ["ok", "0", "ok"]
    service.load_module()
    assert status_of(service) == Status.KEY_LOST


def test_python_speaks_to_the_device_on_both_cpus_and_locks_it(service):
    request = pack_request(Request.RAW, "k1024", ONE).hex()
    code = "import transports; d = transports.open_transport('/dev/mimosa', None); "
    ask = f"d.sendall(bytes.fromhex('{request}')); print(d.recv(8).hex(), d.recv(999).hex())"
    for cpus in (1, 2):
        said = service.guest.run(f'PYTHONPATH=/ taskset {cpus} {PYTHON} -S -c "{code}{ask}"')
        assert said.split()[-2:] == ["0100000080000000", ONE.hex()]
    service.guest.run(f'PYTHONPATH=/ {PYTHON} -S -c "{code}d.lock()"')
    assert status_of(service) == Status.KEY_LOST


def test_a_wrong_passphrase_changes_nothing(service):
    assert service.unlock(b"wrong") == (2, "pudica: cannot unlock: wrong passphrase\n")
    assert status_of(service) == Status.OK


def test_a_passphrase_file_as_people_save_it(keys, folder):
    files = {"/saved": b"\xef\xbb\xbf\r\n  " + keys.passphrase + b" \r\nsecond line\r\n"}
    with guest_of(NOTSX, keys, folder, files) as service:
        service.guest.run("rmmod mimosa; insmod /mimosa.ko; unlock /dev/mimosa /bundle - </saved")
        assert status_of(service) == Status.OK


CPU = "/sys/devices/system/cpu/cpu1/online"
SUSPEND = "echo 1 >/sys/module/suspend/parameters/pm_test_delay; echo freezer >/sys/power/pm_test"


@pytest.mark.parametrize(
    "event",
    [f"echo 0 >{CPU}; echo 1 >{CPU}", f"{SUSPEND}; echo mem >/sys/power/state"],
    ids=["hotplug", "suspend"],
)
def test_a_lost_key_is_an_error_and_can_be_unlocked_again(service, keys, event):
    with Traffic(service, keys) as load:
        wait_until(lambda: load.verified)
        service.guest.run(event)
        wait_until(lambda: load.errors)
    assert (load.wrong, list(load.errors)) == (0, ["the service answered KEY_LOST"])
    assert debug_registers(service) == [bytes(16)] * 2
    assert "key lost" in service.guest.run("dmesg")
    assert service.unlock(keys.passphrase) == (0, "")
    assert status_of(service) == Status.OK
    assert service.guest.run("taskset 2 in_guest breakpoints").split() == ["ENOSPC", "0", "ENOSPC"]


def test_unlocking_leaves_nothing_in_ram(keys, folder):
    with guest_of(MIMOSA, keys, folder) as service:
        ram = service.guest.ram.data[:]
    assert scan_bytes(ram, Scanner(keys.secrets())).findings == []
    # The same search does find what must be there.
    wrapped = Secret("key", Kind.BYTES, keys.file.keys[0].sealed[:64])
    assert scan_bytes(ram, Scanner([wrapped])).count >= 1


def test_endless_aborts_end_in_an_error_and_the_wait_is_killable(keys, folder, monkeypatch):
    monkeypatch.setattr(type(MIMOSA), "evidence", lambda *_: Evidence.MODEL)
    with guest_of(MIMOSA, keys, folder, {"/phrase": keys.passphrase}) as service:
        service.model.abort_rate = 1.0
        assert status_of(service) == Status.ABORTED
        # The check of the keys is a transaction too, and its caller can be killed.
        unlock = "sleep 1; exec taskset 2 unlock /dev/mimosa /bundle /phrase"
        service.guest.run(f"({unlock}) >/dev/null 2>&1 & echo $! >/pid")
        with service.during_transaction():
            service.guest.begin("read pid </pid; kill -9 $pid")
            time.sleep(2)
            before = service.model.aborts
        assert service.guest.finish() == (0, "")
        service.guest.run("sleep 2")
        assert 1 <= service.model.aborts - before <= 5
        service.model.abort_rate = 0.0
        assert service.unlock(keys.passphrase) == (0, "")
        assert status_of(service) == Status.OK


def test_the_deployed_module_loads_only_with_rtm(service, keys, folder):
    deployed = build_module(service.image.kernel, (), print) / "mimosa.ko"
    with guest_of(NOTSX, keys, folder, {"/deployed.ko": deployed.read_bytes()}) as other:
        status, _ = other.guest.attempt("rmmod mimosa; insmod /deployed.ko")
        on_hardware = MIMOSA.evidence(this_machine()) is Evidence.NATIVE
        assert (status == 0) == on_hardware
        assert ("never runs unprotected" in other.guest.run("dmesg")) != on_hardware


def test_real_vmcores_through_makedumpfile(keys, folder):
    with guest_of(NOTSX, keys, folder) as service:
        service.guest.run(f"agent arm /capture/kernel /capture/initramfs '{kdump.CAPTURE_OPTIONS}'")
        # Copies all over 8 MiB that are then freed: more than the guest can use again by the crash.
        copy = "dd if=/bundle bs=512k conv=sync"
        service.guest.run(f"for n in $(seq 16); do {copy}; done >/freed && rm /freed")
        kdump.crash(service, by_nmi=True)
        vmcore = service.guest.disk
    banner = Scanner([Secret("key", Kind.TEXT, b"%s version %s (pudica@guest)")])
    scanner = Scanner([Secret("key", Kind.BYTES, keys.file.keys[0].sealed[:64])])
    whole = scan_file(vmcore, scanner)
    assert (whole.format, whole.damage, whole.gaps) == ("ELF vmcore", "", [])
    # The kernel's own memory is in two segments, and counts once.
    assert (
        scan_file(vmcore, banner).count
        == 1
        < vmcore.read_bytes().count(b"%s version %s (pudica@guest)")
    )

    (folder / "secret").write_bytes(keys.file.keys[0].sealed[:64])
    scan = ["--key", folder / "secret", "--symbols", service.image.symbol_table, vmcore]
    findings = report_of("scan", *scan)["cases"][0]["findings"]
    # Some lie in what the kernel has freed of its own image. A file's pages have no owner.
    kinds = {(f["region"], f["usage"]) for f in findings}
    assert kinds == {("kernel", None), ("kernel", "released"), (None, None)}
    owners = {f["where"].rpartition(", ")[0] for f in findings}
    assert owners == {"module mimosa", "a free page", ""}
    (folder / "banner").write_bytes(b"%s version %s (pudica@guest)")
    (found,) = report_of("scan", "--key", folder / "banner", *scan[2:])["cases"][0]["findings"]
    assert found["where"].startswith("the kernel's static memory")
    assert_refused(pudica("scan", *scan[:3], folder / "secret", vmcore), "symbol table")

    # One copy is in the module, and one in a file, which -d 31 filters out.
    addresses = {finding.address for finding in whole.findings}
    for flags in ("-c -d 1", "-l -d 1", "-F -l -d 1", "-F -E -d 1", "-l -d 31"):
        (dump := folder / "dump").unlink(missing_ok=True)
        with (folder / "flat").open("wb") as flat:
            argv = ["makedumpfile", *flags.split(), vmcore, *([] if "-F" in flags else [dump])]
            subprocess.run(argv, stdout=flat, stderr=subprocess.DEVNULL, check=True)
        result = scan_file(folder / "flat" if "-F" in flags else dump, scanner)
        found = {finding.address for finding in result.findings}
        assert result.damage == ""
        assert (found < addresses and result.gaps) if "31" in flags else found == addresses


SERIES = {"": ["6.1.", "6.12."], "jammy": ["5.15."], "noble": ["6.8."]}.get(ubuntu_release(), [""])
# Ubuntu's kernels name their compiler by its long name, so Kbuild takes gcc for another.
CHATTER = ("Skipping BTF", "the compiler differs", "The kernel was built by", "You are using")


@pytest.mark.parametrize("series", SERIES)
def test_it_builds_without_warnings_against_the_distributions_headers(folder, series):
    headers = Path(os.environ.get("PUDICA_TEST_HEADERS", "/usr/src"))
    flavour = "generic" if ubuntu_release() else "amd64"
    found = sorted(headers.glob(f"linux-headers-{series}*-{flavour}"))
    if not found:
        pytest.skip(f"no headers of Linux {series}")
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    result = pudica("guest", "module", found[0], "--out", folder / "mimosa.ko", env=environment)
    said = [line for line in result.stderr.splitlines()[1:] if not any(c in line for c in CHATTER)]
    assert (result.returncode, said) == (0, [])
    assert b"vermagic=" + series.encode() in (folder / "mimosa.ko").read_bytes()


def test_commands_without_the_module(keys, folder):
    keys.file.save(folder / "keys")
    assert_refused(
        pudica("keys", "unlock", folder / "keys", "--device", folder / "none"), "module loaded"
    )
    assert_refused(pudica("keys", "lock", "--device", folder / "keys"), "not a device")
    assert_refused(pudica("guest", "module", folder), "no kernel headers")
    # Any device takes the command as far as the ioctl.
    unlock = ["keys", "unlock", folder / "keys", "--device", "/dev/null", "--passphrase-file", "-"]
    assert_refused(pudica(*unlock, input=b"wrong\n"), "wrong passphrase")
    assert_refused(pudica(*unlock, input=keys.passphrase), "Inappropriate ioctl")
