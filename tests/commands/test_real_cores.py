"""Real cores of real programs, from gdb and from the kernel."""

import random
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from hypothesis import given
from hypothesis import strategies as st

from pudica.targets.tracing.corefile import write_core
from pudica.targets.tracing.supervisor import Command, Supervisor
from pudica.validators.keys.secret import Kind, Secret, rsa_secrets
from pudica.validators.keys.user_keys import secrets_of
from pudica.validators.search.divisors import DivisorDetector
from pudica.validators.search.scanner import Scanner
from pudica.validators.search.unknown_aes import UnknownAesDetector
from support.keys import certificate, private_bytes, seeded_key
from support.scans import KEY, NUMBERS, gcore, noise, scan_file, waiting
from support.tools import program, wait_until

AES = noise(32, 3)
PYTHON = """
import sys
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding
key = serialization.load_der_private_key(open(sys.argv[1], "rb").read(), None)
key.sign(b"", padding.PKCS1v15(), hashes.SHA256())
print(key.private_numbers() and "ready", flush=True)
input()
"""


@pytest.fixture
def core_of(folder, build_folder):
    flags = ["-Wl,-z,now", "-lcrypto", "-lmbedcrypto", "-lbearssl"]

    def make(library, key, env=None):
        (folder / "key").write_bytes(key)
        if library == "python":
            return gcore(folder, sys.executable, "-c", PYTHON, folder / "key")
        return gcore(
            folder, program(build_folder, "libraries", *flags), library, folder / "key", env=env
        )

    return make


@pytest.mark.parametrize(
    ("library", "encodings", "place"),
    [
        ("openssl", {"little-endian", "R^2 mod p, 64-bit limbs"}, "heap"),
        ("mbedtls", {"little-endian"}, "heap"),
        ("bearssl", {"31-bit limbs in 32-bit words"}, "stack of thread 1 (dead part)"),
        ("python", {"little-endian"}, "heap"),
    ],
)
def test_rsa_in_libraries(core_of, library, encodings, place):
    core = core_of(library, private_bytes(KEY, "DER"))
    result = scan_file(core)
    assert result.damage == ""
    assert encodings <= {finding.encoding for finding in result.findings if finding.where == place}
    assert "q" in {e.secret for e in result.exposures if e.fraction == 1}

    data = core.read_bytes()
    for secret in rsa_secrets(NUMBERS):
        for copy in (secret.value, secret.value[::-1]):
            if (at := data.find(copy)) >= 0:
                assert (secret.name, at) in {(f.secret, f.offset) for f in result.findings}
    wrong_key = Scanner(secrets_of(seeded_key(2048, 1), "other"))
    assert scan_file(core, wrong_key).count == 0


def test_the_certificate_finds_primes_and_is_itself_no_finding(core_of):
    by_modulus = Scanner([], [DivisorDetector(NUMBERS.public_numbers.n, "cert")])
    found = scan_file(core_of("openssl", private_bytes(KEY, "DER")), by_modulus).findings
    assert {(f.secret, f.where) for f in found} >= {("p", "heap"), ("q", "heap")}
    core = core_of("certificate", certificate(KEY).public_bytes(serialization.Encoding.DER))
    assert scan_file(core).count == scan_file(core, by_modulus).count == 0


@pytest.mark.parametrize(
    ("library", "key"),
    [
        ("openssl", ec.derive_private_key(int.from_bytes(noise(31)), ec.SECP256R1())),
        ("mbedtls", ec.derive_private_key(int.from_bytes(noise(47)), ec.SECP384R1())),
        ("openssl", ed25519.Ed25519PrivateKey.from_private_bytes(noise(32))),
    ],
    ids=["p256", "p384", "ed25519"],
)
def test_curves_in_libraries(core_of, library, key):
    result = scan_file(core_of(library, private_bytes(key, "DER")), Scanner(secrets_of(key, "k")))
    assert any(f.where == "heap" and f.secret == "key" and f.length >= 31 for f in result.findings)


WITHOUT_AESNI = {"OPENSSL_ia32cap": "~0x200000000000000"}


@pytest.mark.parametrize("size", [16, 32])
@pytest.mark.parametrize(
    ("library", "env", "encoding"),
    [
        ("openssl-encrypt", None, "AES schedule"),
        ("openssl-decrypt", None, "AES decryption schedule"),
        ("openssl-encrypt", WITHOUT_AESNI, "AES schedule in the vpaes basis"),
        ("mbedtls-decrypt", None, "AES decryption schedule"),
        ("bearssl-big", None, "AES schedule, word-swapped"),
        ("bearssl-ct", None, "AES schedule, bitsliced in 32 bits"),
        ("bearssl-ct64", None, "AES schedule, bitsliced in 64 bits"),
    ],
)
@pytest.mark.needs("aesni")
def test_aes_schedules_in_libraries(core_of, library, env, encoding, size):
    core = core_of(library, AES[:size], env)
    findings = scan_file(core, Scanner([Secret("key", Kind.BYTES, AES[:size])])).findings
    assert any(f.encoding == encoding and f.length >= 4 * size + 96 for f in findings), findings
    if encoding in ("AES schedule", "AES schedule, word-swapped"):
        assert scan_file(core, Scanner([], [UnknownAesDetector()])).count >= 1


@pytest.fixture
def faulty(folder, build_folder):
    (folder / "key").write_bytes(AES)
    return lambda name: [str(program(build_folder, "faults")), name, str(folder / "key"), "wait"]


def scan_for_aes(core):
    return scan_file(core, Scanner([Secret("key", Kind.BYTES, AES)]))


def kernel_core(folder, argv):
    with waiting("/bin/sh", "-c", 'cd "$0" && exec "$@"', folder, *argv) as process:
        resource.prlimit(process.pid, resource.RLIMIT_CORE, (-1, -1))
        process.send_signal(signal.SIGABRT)
        process.wait()
    return next(path for path in folder.iterdir() if path.name not in ("key", "out"))


def own_core(folder, argv):
    with (
        (folder / "out").open("w") as out,
        Supervisor(Command(argv, descriptors={1: out.fileno()})) as it,
    ):
        wait_until((folder / "out").read_text)
        it.call(lambda: write_core(folder / "own", it.freeze(it.processes[it.pid]), as_crash=True))
    return folder / "own"


WRITERS = [
    pytest.param(lambda folder, argv: gcore(folder, *argv), id="gcore"),
    pytest.param(kernel_core, id="kernel", marks=pytest.mark.needs("kernel_cores")),
    pytest.param(own_core, id="own"),
]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    ("fault", "where"),
    [
        ("pointer_sized_wipe", "heap"),
        ("global", "symbol global_key+0x0 in /"),
        ("stack_copy", "stack of thread 1 (dead part)"),
        ("in_thread", "stack of thread 2 (live part)"),
        ("into_register", "register XMM7 of thread 1"),
        ("plain_page", "anonymous mapping"),
    ],
)
def test_where(folder, faulty, write, fault, where):
    result = scan_for_aes(write(folder, faulty(fault)))
    assert result.damage == ""
    assert any(finding.where.startswith(where) for finding in result.findings), result.findings


# Not gcore: before version 14, gdb takes every CPU's XSAVE area for Intel's.
@pytest.mark.parametrize("write", WRITERS[1:])
def test_where_in_the_avx512_registers(folder, build_folder, write):
    if "avx512f" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("this machine lacks AVX-512")
    values = noise(128, 4)
    (folder / "key").write_bytes(values)
    core = write(folder, [str(program(build_folder, "vector_registers")), str(folder / "key")])
    for name, value in (("upper half of ZMM5", values[32:64]), ("ZMM20", values[64:])):
        result = scan_file(core, Scanner([Secret("key", Kind.BYTES, value)]))
        assert [finding.where for finding in result.findings] == [f"register {name} of thread 1"]


@pytest.mark.parametrize("write", WRITERS)
def test_a_dontdump_page_is_a_gap(folder, faulty, write):
    result = scan_for_aes(write(folder, faulty("dontdump_page")))
    assert result.count == 0
    assert any("DONTDUMP" in gap.reason and not gap.harmless for gap in result.gaps)


def test_gdb_reads_the_labs_own_cores(folder, faulty):
    argv = faulty("global")
    command = [
        "gdb",
        "-batch",
        "-ex",
        "bt",
        "-ex",
        "p/x global_key[5]",
        argv[0],
        own_core(folder, argv),
    ]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "in main" in output
    assert f"= {AES[5]:#x}" in output


def test_a_core_with_corrupted_headers_and_notes_is_still_searched(folder, faulty):
    whole = own_core(folder, faulty("global")).read_bytes()
    notes = int.from_bytes(whole[72:80], "little")

    @given(st.integers())
    def check(seed):
        randomness, damaged = random.Random(seed), bytearray(whole)
        for _ in range(30):
            start, end = randomness.choice([(18, 1500), (notes, len(whole))])
            damaged[randomness.randrange(start, end)] = randomness.choice([0, 1, 0x80, 0xFF])
        (folder / "damaged").write_bytes(damaged)
        assert scan_for_aes(folder / "damaged").count >= 1

    check()
