"""LiME's zlib, AVML, minidumps, and cores of other machines."""

import gzip
import subprocess
import zlib

import pytest

from pudica.validators.errors import InputError
from support.dump_files import avml_image, foreign_core, full_minidump, outcomes, results_of
from support.scans import P, gcore, lime_image, noise, scan_file
from support.tools import compile_c


def only(folder, data):
    (result,) = results_of(folder, data)
    return result


def places(result):
    return [(finding.where, finding.address, finding.length) for finding in result.findings]


def deflated(data, window=11):
    packer = zlib.compressobj(wbits=window)
    return packer.compress(data) + packer.flush()


@pytest.mark.parametrize("window", range(9, 16))
def test_zlib_with_any_window(folder, window):
    result = only(folder, deflated(lime_image((0x1000, bytes(9000) + P)), window))
    assert (result.format, result.findings[0].address) == ("LiME, zlib", 0x1000 + 9000)
    assert outcomes(folder, deflated(lime_image((0, noise(999))), window)) == ["clean"]


def test_damaged_zlib(folder):
    whole = deflated(lime_image((0, noise(5000).hex().encode() * 2)))
    assert whole.startswith(b"\x38\x8d")
    for at in (2, 20, 200, 2000, len(whole) - 9):
        assert outcomes(folder, whole[:at]) == ["doubt"]
        assert outcomes(folder, whole[:at] + b"\xff" * 4 + whole[at + 4 :]) == ["doubt"]
    assert outcomes(folder, b"\x38\x8d\xff" + P) == ["found"]
    assert outcomes(folder, gzip.compress(P)[:-8] + bytes(8)) == ["found"]


def test_dictionaries_share_one_allowance(folder):
    def zstd(data, window):
        argv = ["zstd", f"--long={window}"]
        return subprocess.run(argv, input=data, capture_output=True, check=True).stdout

    large = zstd(noise(3 << 20) + P, 27)
    assert outcomes(folder, zstd(large, 23)) == ["found"]
    with pytest.raises(InputError, match="over 140 MiB together"):
        outcomes(folder, zstd(large, 27))


def test_avml(folder):
    text = noise(50_000).hex().encode()
    blocks = (0x1000, text + P[:60]), (0x1000 + len(text) + 60, P[60:] + text), (1 << 33, P)
    result = only(folder, avml_image(*blocks))
    assert [(f.address, f.length) for f in result.findings] == [
        (0x1000 + len(text), 128),
        (1 << 33, 128),
    ]
    assert (result.format, result.damage, result.gaps) == ("AVML", "", [])
    clean = avml_image((0, text))
    assert outcomes(folder, clean) == ["clean"]
    flipped = clean[:999] + b"flip" + clean[1003:]
    assert outcomes(folder, flipped) == ["doubt"]
    assert only(folder, flipped + avml_image((1 << 20, P))).findings[0].address == 1 << 20
    assert outcomes(folder, avml_image((1 << 20, text), (0, P))) == ["found"]


MINIDUMP = """--- !minidump
Streams:
  - Type: ThreadList
    Threads:
      - Thread Id: 7
        Context: '{context}'
        Stack: {{Start of Memory Range: 0x7000, Content: '{stack}'}}
  - Type: ModuleList
    Modules:
      - {{Base of Image: 0x40000, Size of Image: 0x1000, Module Name: app.exe, CodeView Record: ''}}
  - Type: MemoryList
    Memory Ranges:
      - {{Start of Memory Range: 0x20040, Content: '{high}'}}
      - {{Start of Memory Range: 0x40000, Content: '{static}'}}
      - {{Start of Memory Range: 0x20000, Content: '{low}'}}
  - {{Type: LinuxEnviron, Content: '{environment}'}}
"""


def llvm_minidump(secret):
    parts = dict.fromkeys(("context", "stack", "static", "environment"), secret.hex())
    text = MINIDUMP.format(low=secret[:64].hex(), high=secret[64:].hex(), **parts)
    return subprocess.run(["yaml2obj"], input=text.encode(), capture_output=True, check=True).stdout


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_minidump_written_by_llvm(folder, pack):
    result = only(folder, pack(llvm_minidump(P)))
    assert sorted(places(result), key=lambda place: place[0]) == [
        ("memory at 0x20000", 0x20000, 128),
        ("registers of thread 1", None, 128),
        ("stack of thread 1", 0x7000, 128),
        ("static data of app.exe", 0x40000, 128),
        ("the program's arguments or environment", None, 128),
    ]
    clean = only(folder, pack(llvm_minidump(noise(128))))
    assert (clean.count, clean.damage, len(clean.gaps)) == (0, "", 1)


def test_a_minidump_with_all_memory(folder):
    ranges = (0x1000, noise(4096)), (0x3000, P.ljust(4096))
    result = only(folder, full_minidump(*ranges, committed=[(0x1000, 4096), (0x3000, 4096)]))
    assert (result.findings[0].address, result.damage, result.gaps) == (0x3000, "", [])
    lacking = only(folder, full_minidump(*ranges, committed=[(0, 0x5000)]))
    assert [gap.size for gap in lacking.gaps] == [0x3000]
    assert "no memory" in only(folder, full_minidump()).damage


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("bits", [32, 64])
def test_cores_of_other_machines(folder, bits, order):
    result = only(folder, foreign_core(bits, order, noise(16) + P[::-1], left_out=4096))
    assert places(result) == [("mapping of /lib/one", 0x10010, 128)]
    assert [(gap.address, gap.size) for gap in result.gaps] == [(0x10090, 4096)]
    assert outcomes(folder, foreign_core(bits, order, noise(99))) == ["clean"]


HOLDER = """
static char held[128];
static void call(int number, int fd, int size) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(fd), "c"(held), "d"(size) : "memory");
}
void _start(void) {
    __builtin_memcpy(held, SECRET, 128);
    held[0] = '\\n';
    call(4, 1, 1);
    call(3, 0, 1);
}
"""


@pytest.mark.parametrize("secret", [P, noise(128)], ids=["leaky", "clean"])
def test_a_real_32_bit_core(folder, secret):
    literal = "".join(f"\\x{byte:02x}" for byte in secret)
    (folder / "holder.c").write_text(HOLDER.replace("SECRET", f'"{literal}"'))
    holder = compile_c(folder / "holder", folder / "holder.c", "-m32", "-static", "-nostdlib")
    result = scan_file(gcore(folder, holder))
    assert (result.damage, bool(result.count)) == ("", secret == P)
    assert all(finding.address < 1 << 32 for finding in result.findings)


@pytest.mark.parametrize("flag", ["", "-z"])
def test_dumps_of_a_32_bit_guest(folder, flag):
    (folder / "planted").write_bytes(P)
    argv = ["qemu-system-i386", "-M", "isapc", "-S", "-m", "16", "-nodefaults", "-display", "none"]
    argv += ["-monitor", "stdio", "-device", "loader,file=planted,addr=0x4fffce,force-raw=on"]
    script = f"dump-guest-memory {flag} guest\nquit\n"
    subprocess.run(argv, input=script, cwd=folder, capture_output=True, text=True, check=True)
    result = scan_file(folder / "guest")
    assert (places(result), result.damage) == ([("physical address 0x4fffce", 0x4FFFCE, 128)], "")


@pytest.mark.parametrize(
    "make",
    [
        lambda data: avml_image((0, data)),
        lambda data: full_minidump((0, data)),
        lambda data: foreign_core(32, ">", data),
        llvm_minidump,
    ],
    ids=["avml", "full-minidump", "32-bit", "minidump"],
)
def test_cuts_zeros_and_corruption(folder, make):
    whole = make(noise(128))
    assert outcomes(folder, whole) == ["clean"]
    assert "only zeros" in only(folder, make(bytes(128))).damage
    leaky = make(P)
    for at in range(0, len(whole), 1 + len(whole) // 200):
        assert outcomes(folder, whole[:at]) == ["doubt"], at
        assert outcomes(folder, leaky[:at] + b"\xff\xff" + leaky[at + 2 :]) != ["clean"], at
