"""Migration streams that a real QEMU writes, of a guest that never runs."""

import gzip
import json
import subprocess
import zlib
from contextlib import contextmanager

import pytest

from support.dump_files import libvirt_save, outcomes, results_of
from support.scans import P, Q, noise
from support.tools import wait_until

EDGE = 0x200000  # between two pages
MACHINE = ["-m", "4", "-nodefaults", "-display", "none", "-S", "-qmp", "stdio"]


@contextmanager
def guest(folder, *options):
    """Yield a function that sends a command to QEMU's monitor."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["qemu-system-x86_64", *MACHINE, *options], cwd=folder, **pipes) as qemu:

        def ask(command, **arguments):
            print(json.dumps({"execute": command, "arguments": arguments}), file=qemu.stdin)
            qemu.stdin.flush()
            answer = next(a for a in map(json.loads, qemu.stdout) if a.keys() & {"return", "error"})
            return answer["return"]

        try:
            ask("qmp_capabilities")
            yield ask
        finally:
            qemu.kill()


def stream_of(folder, planted, *options, capability=None):
    (folder / "planted").write_bytes(planted)
    loader = f"loader,file=planted,addr={EDGE - 50},force-raw=on"
    with guest(folder, "-device", loader, *options) as ask:
        if capability:
            ask(
                "migrate-set-capabilities", capabilities=[{"capability": capability, "state": True}]
            )
        ask("migrate", uri="exec:cat >partial && mv partial stream")
        wait_until((folder / "stream").exists)
    data = (folder / "stream").read_bytes()
    (folder / "stream").unlink()
    return data


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    return stream_of(folder, P), stream_of(folder, noise(128))


def addresses(result):
    return [(finding.secret, finding.address, finding.length) for finding in result.findings]


@pytest.mark.parametrize(
    ("options", "capability"),
    [
        ([], None),
        (["-M", "q35"], None),
        (["-M", "pc,suppress-vmdesc=on"], None),
        ([], "xbzrle"),
    ],
)
def test_a_copy_across_two_pages(folder, options, capability):
    (result,) = results_of(folder, stream_of(folder, P, *options, capability=capability))
    assert (addresses(result), result.damage) == ([("p", EDGE - 50, 128)], "")
    assert result.bytes_scanned > 4 << 20


def test_a_clean_stream_and_cut_ones(folder, streams):
    leaky, clean = streams
    assert outcomes(folder, clean) == outcomes(folder, clean + bytes(999)) == ["clean"]
    devices = clean.index(b"\x05timer")
    for size in (6, 30, 99, 9999, devices, devices + 999, clean.rindex(b"page_size"), -1):
        assert outcomes(folder, clean[:size]) == ["doubt"], size
    assert outcomes(folder, leaky[: leaky.index(P[:50]) + 50]) == ["found"]
    for at in range(0, 300, 7):
        assert outcomes(folder, leaky[:at] + b"\x7f\xff" + leaky[at + 2 :]) == ["found"], at


def test_ram_that_went_elsewhere_is_no_pass(folder):
    shared = ["-object", "memory-backend-memfd,id=ram,size=4M,share=on", "-M", "memory-backend=ram"]
    stream = stream_of(folder, P, *shared, capability="x-ignore-shared")
    assert "x-ignore-shared" in results_of(folder, stream)[0].damage


def with_pages(stream, *pages):
    """Add (address, flag, data) of pc.ram to the stream's last section of RAM."""
    section = stream[stream.index(b"\x03ram") - 4 :][:4]
    at = stream.rindex(b"\x7e" + section + b"\x03" + section) + 10
    records = (((address | flag).to_bytes(8), b"\x06pc.ram", data) for address, flag, data in pages)
    return stream[:at] + b"".join(map(b"".join, records)) + stream[at:]


def test_pages_that_are_sent_again(folder, streams):
    leaky, clean = streams
    wiped = with_pages(leaky, (EDGE - 4096, 2, b"\0"), (EDGE, 8, noise(4096)))
    (result,) = results_of(folder, wiped)
    assert ("p", EDGE - 50, 128) in addresses(result)
    assert "sent again" in result.findings[0].where

    late = with_pages(clean, (EDGE, 8, Q[3:].ljust(4096)), (EDGE - 4096, 8, Q[:3].rjust(4096)))
    assert addresses(results_of(folder, late)[0])[0] == ("q", EDGE - 3, 128)


def test_compressed_and_xbzrle_pages(folder, streams):
    packed = zlib.compress(Q.ljust(4096))
    stream = with_pages(streams[1], (0x1000, 0x100, len(packed).to_bytes(4) + packed))
    assert addresses(results_of(folder, stream)[0]) == [("q", 0x1000, 128)]

    # Every other byte is in the first version, and the rest comes as changes.
    half = bytes(200) + bytes(byte if at % 2 else 0 for at, byte in enumerate(Q))
    changes = b"\xc8\x01" + b"\1".join(b"\1" + Q[at : at + 1] for at in range(0, 128, 2))
    first = (0x1000, 8, half.ljust(4096))
    stream = with_pages(
        streams[1], first, (0x1000, 0x40, b"\1" + len(changes).to_bytes(2) + changes)
    )
    (result,) = results_of(folder, stream)
    assert (("q", 0x1000 + 200, 128) in addresses(result), result.damage) == (True, "")
    assert outcomes(folder, with_pages(streams[1], (0x1000, 0x40, b"\1\0\1\5"))) == ["doubt"]


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)])
def test_libvirts_wrapper(folder, streams, pack):
    leaky, clean = map(pack, streams)
    assert addresses(results_of(folder, libvirt_save(leaky))[0]) == [("p", EDGE - 50, 128)]
    assert outcomes(folder, libvirt_save(clean)) == ["clean"]
    assert outcomes(folder, libvirt_save(clean, xml=P[::-1].hex().encode())) == ["clean", "found"]
    assert outcomes(folder, libvirt_save(clean, magic=b"LibvirtQemudPart")) == ["doubt"]
    assert outcomes(folder, libvirt_save(noise(999))) == ["doubt"]
