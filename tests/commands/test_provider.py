"""The OpenSSL provider, under the openssl command and a program of our own."""

import base64
import hashlib
import os
import random
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.keys.provider import MODULE_FLAGS, key_reference
from pudica.targets.protocol.client import REQUEST
from support.keys import seeded_key
from support.providers import provider_user, site_of
from support.services import service_of
from support.tools import NATIVE, SANITIZERS, assert_refused, compile_c, pudica, report_of

pytestmark = pytest.mark.needs("aesni")

DIGEST = hashlib.sha256(b"m").digest()
SIGN = "pkeyutl -sign -inkey k.ref"
PSS = "-pkeyopt digest:sha256 -pkeyopt rsa_padding_mode:pss"


@pytest.fixture(scope="module")
def keys():
    sizes = {"k": 2048, "small": 1024, "x" * 32: 4096}
    return LabKeys.of({name: seeded_key(bits) for name, bits in sizes.items()})


@pytest.fixture
def site(keys, folder):
    with site_of(keys, folder) as running:
        yield running


@pytest.fixture
def user(site, build_folder):
    """The program and the provider, both under ASan and UBSan, and with a short timeout."""
    sources = sorted((NATIVE / "provider").glob("*.c"))
    flags = [*SANITIZERS, "-DTIMEOUT_SECONDS=3", *sources, *MODULE_FLAGS]
    module = compile_c(build_folder / "sanitized-provider.so", *flags)
    (site.folder / "pudica.so").write_bytes(module.read_bytes())
    return provider_user(build_folder, *SANITIZERS)


@contextmanager
def signer(site, user, key="small.ref"):
    """A function that asks one long-lived process for a signature, and says how it went."""
    argv, pipe = [user, "on-demand", key, "small.pub"], subprocess.PIPE
    options = {"env": site.environment, "cwd": site.folder, "text": True, "bufsize": 1}
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, **options) as process:

        def sign():
            process.stdin.write("\n")
            return process.stdout.readline().strip()

        sign.pid = process.pid
        yield sign
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("command", "data"),
    [
        ("pkeyutl -sign -inkey k.{}", DIGEST),
        ("pkeyutl -sign -inkey small.{} -pkeyopt digest:sha256", DIGEST),
        (f"pkeyutl -sign -inkey {'x' * 32}.{{}} -rawin -digest sha512", b"m"),
        ("pkeyutl -sign -inkey k.{} -pkeyopt digest:md5-sha1", bytes(36)),
        (f"pkeyutl -sign -inkey k.{{}} {PSS} -pkeyopt rsa_pss_saltlen:0", DIGEST),
        ("rsautl -sign -raw -inkey k.{}", bytes(range(256))),
        ("pkeyutl -decrypt -inkey k.{} -pkeyopt rsa_padding_mode:none", bytes(range(200))),
        ("dgst -sign k.{}", b"m"),
        ("dgst -sha1 -sign k.{}", b"m"),
        ("dgst -sha3-256 -sign k.{}", b"m" * 100_000),
        ("pkey -pubout -in k.{}", b""),
        ("pkey -noout -text_pub -check -in k.{}", b""),
        ("rsa -noout -modulus -in k.{}", b""),
        ("req -new -subj /CN=a -key k.{}", b""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_results_equal_those_with_the_plain_key(site, command, data):
    assert site.openssl(command.format("ref"), data) == site.openssl(command.format("key"), data)


@pytest.mark.parametrize(("salt", "size"), [("digest", 32), ("max", 222), ("auto", 222), (7, 7)])
def test_pss(site, keys, salt, size):
    options = f"{PSS} -pkeyopt rsa_mgf1_md:sha384 -pkeyopt rsa_pss_saltlen:{salt}"
    scheme = padding.PSS(padding.MGF1(hashes.SHA384()), size)
    signature = site.openssl(f"{SIGN} {options}", DIGEST)
    keys.private["k"].public_key().verify(signature, b"m", scheme, hashes.SHA256())


def test_decryption(site, keys):
    key, decrypt = keys.private["k"], "pkeyutl -decrypt -inkey k.ref"
    oaep = f"{decrypt} -pkeyopt rsa_padding_mode:oaep"
    chosen = f"{oaep} -pkeyopt rsa_oaep_md:sha256 -pkeyopt rsa_mgf1_md:sha512"
    schemes = {
        decrypt: padding.PKCS1v15(),
        oaep: padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None),
        f"{chosen} -pkeyopt rsa_oaep_label:6c62": padding.OAEP(
            padding.MGF1(hashes.SHA512()), hashes.SHA256(), b"lb"
        ),
    }
    for command, scheme in schemes.items():
        assert site.openssl(command, sealed := key.public_key().encrypt(b"m", scheme)) == b"m"
    assert "decryption failed" in site.refusal(chosen, sealed)
    assert site.openssl(decrypt, sealed) == key.decrypt(sealed, padding.PKCS1v15())


def test_public_operations_need_no_service(site):
    (site.folder / "sig").write_bytes(signature := site.openssl("dgst -sign k.ref", b"m"))
    site.service.socket.unlink()
    verify = "pkeyutl -verify -inkey k.ref -sigfile sig -rawin -digest sha256"
    assert b"Success" in site.openssl(verify, b"m")
    assert "Failure" in site.refusal(verify, b"n")
    assert site.openssl("pkeyutl -verifyrecover -inkey k.ref", signature).endswith(DIGEST)
    sealed = site.openssl("pkeyutl -encrypt -inkey k.ref", b"m")
    assert site.openssl("pkeyutl -decrypt -inkey k.key", sealed) == b"m"
    assert "No such file" in site.refusal("pkey -noout -check -in k.ref")


@pytest.mark.parametrize("options", ["", "-sha384 -sigopt rsa_padding_mode:pss"])
def test_certificates(site, keys, options):
    made = site.openssl(f"req -x509 -subj /CN=a -key k.ref {options}")
    certificate = x509.load_pem_x509_certificate(made)
    certificate.verify_directly_issued_by(certificate)
    assert certificate.public_key() == keys.private["k"].public_key()


def test_cms(site):
    sealed = site.openssl("cms -encrypt -binary -recip k.crt -keyopt rsa_padding_mode:oaep", b"m")
    assert site.openssl("cms -decrypt -recip k.crt -inkey k.ref", sealed) == b"m"
    signed = site.openssl("cms -sign -binary -nodetach -signer k.crt -inkey k.ref", b"m")
    assert site.openssl("cms -verify -noverify", signed) == b"m"


@pytest.mark.parametrize(
    ("command", "data", "cause"),
    [
        ("pkey -in k.ref", b"", "cannot be exported"),
        ("cms -sign -signer small.crt -inkey k.ref", b"m", "does not match"),
        (f"{SIGN} -pkeyopt digest:sha256", b"short", "has 32 bytes, not 5"),
        ("rsautl -sign -inkey k.ref", bytes(246), "too long for the key"),
        ("rsautl -sign -raw -inkey k.ref", b"\xff" * 256, "does not fit the key"),
        (f"{SIGN} {PSS} -pkeyopt rsa_pss_saltlen:223", DIGEST, "does not fit the key"),
        (f"{SIGN} {PSS} -pkeyopt rsa_mgf1_md:sha3-256", DIGEST, "PSS and OAEP take"),
        (f"{SIGN} -pkeyopt digest:sha256 -pkeyopt rsa_padding_mode:x931", DIGEST, "take PKCS#1"),
        ("pkeyutl -decrypt -inkey k.ref", bytes(257), "longer than the key"),
        (
            "pkeyutl -decrypt -inkey k.ref -pkeyopt rsa_padding_mode:oaep "
            f"-pkeyopt rsa_oaep_label:{'00' * 1793}",
            bytes(256),
            "2048 bytes at most",
        ),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(site, command, data, cause):
    assert cause in site.refusal(command, data)


def test_ordinary_keys_work_beside_it(site):
    for algorithm in ("RSA", "RSA-PSS", "ED25519"):
        site.openssl(f"genpkey -algorithm {algorithm} -aes128 -pass pass:word -out new.key")
        site.openssl("req -x509 -subj /CN=a -key new.key -passin pass:word -out new.crt")
        assert b"OK" in site.openssl("verify -check_ss_sig -CAfile new.crt new.crt")


def test_it_leaves_no_copy_of_an_ordinary_key(site):
    """The provider's buffers are on the stack. What OpenSSL leaves on the heap varies."""

    def off_the_heap(*options):
        command = ["openssl", "dgst", "-sign", "k.key", "k.pub"]
        report = report_of("check", "--key=k.key", *options, "--", *command, cwd=site.folder)
        return sum(f["length"] for f in report["cases"][0]["findings"] if f["where"] != "heap")

    assert off_the_heap(f"--env=OPENSSL_CONF={site.folder}/openssl.cnf") <= off_the_heap()


@pytest.mark.parametrize("mode", ["threads", "fork", "daemon", "contexts", "premaster"])
def test_in_a_program(site, user, mode):
    assert site.run(user, mode, "small.ref", "small.pub").stderr == b""
    with site.service.connect() as client:
        assert client.statistics().operations > 0


def test_it_follows_the_service_through_restarts(site, user, keys):
    def descriptors():
        return len(os.listdir(f"/proc/{sign.pid}/fd"))

    with signer(site, user) as sign:
        assert sign() == "signed"
        held = descriptors()
        site.service.restart()
        assert sign() == "signed"
        site.service.__exit__()
        assert sign().endswith("socket: Connection refused")
        others = {"small": "a different key under that id", "other": "no such key"}
        for key_id, cause in others.items():
            other = LabKeys.of({key_id: seeded_key(1024, 1)})
            with service_of("lab-peapods-notsx", other, site.folder):
                assert sign().endswith(cause)
        site.service.restart()
        assert [sign() for _ in range(20)] == ["signed"] * 20
        assert descriptors() == held


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (struct.pack("<BB2xI", 1, 0, 129) + bytes(129), "too long"),
        (struct.pack("<BB2xI", 1, 0, 1 << 31) + bytes(4000), "Protocol error"),
        (struct.pack("<BB2xI", 2, 0, 128) + bytes(128), "Protocol error"),
        (struct.pack("<BB2xI", 1, 0, 128) + bytes(5), "reset by peer"),
        (struct.pack("<BB2xI", 1, 77, 0), "internal error"),
        (b"", "timed out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_replies(site, user, keys, reply, cause):
    key = keys.file.keys[1]
    public = struct.pack("<BB2xI", 1, 0, 136) + key.e.to_bytes(8) + key.n.to_bytes(128)
    (site.folder / "mock.ref").write_bytes(key_reference(key, site.folder / "mock"))
    with (
        socket.create_server(str(site.folder / "mock"), family=socket.AF_UNIX) as listener,
        signer(site, user, "mock.ref") as sign,
        ThreadPoolExecutor(1) as pool,
    ):
        outcome = pool.submit(sign)
        listener.settimeout(30)
        with listener.accept()[0] as connection:
            for answer in (public, reply):
                assert len(connection.recv(4096)) >= REQUEST.size
                connection.sendall(answer)
            # A late reply must find the connection closed, or it would answer the next request.
            assert reply or connection.recv(1) == b""
        assert outcome.result().endswith(cause)


def test_references_as_people_save_them(site, build_folder):
    text, certificate = ((site.folder / f"small.{kind}").read_bytes() for kind in ("ref", "crt"))
    first, *body, last = text.splitlines()
    for saved in (
        text.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + text.rstrip(),
        b"a comment\n\n" + text.replace(b"\n", b" \n\t"),
        b"\n".join([first, b"".join(body), last]),
        certificate + text,
        text + certificate,
    ):
        (site.folder / "saved").write_bytes(saved)
        site.run(provider_user(build_folder), "contexts", "saved", "small.pub")
        site.openssl("pkey -noout -check -in saved")


def test_damaged_references(site, user):
    first, *body, last = (site.folder / "small.ref").read_bytes().splitlines()
    der, randomness = base64.b64decode(b"".join(body)), random.Random(0)

    def complaint(data, end=last):
        (site.folder / "bad").write_bytes(b"\n".join([first, base64.encodebytes(data) + end]))
        result = site.run(user, "contexts", "bad", "small.pub", check=False)
        assert b"Sanitizer" not in result.stderr and b"runtime error" not in result.stderr
        return result.stderr.decode()

    assert complaint(der) == ""
    assert "format version 2;" in complaint(der.replace(b"\x02\x01\x01", b"\x02\x01\x02", 1))
    for data, end in ((der[:-1], last), (der, b""), (der * 9, last), (b"", last)):
        assert "cut or altered" in complaint(data, end)
    for at in randomness.sample(range(len(der)), 25):
        assert complaint(der[:at] + bytes([der[at] ^ 1 << randomness.randrange(8)]) + der[at + 1 :])


def test_the_commands(site, keys):
    keys.file.save(site.folder / "web.keys")
    name = 'a "$b" \\ #é'
    reference = ["keys", "reference", "web.keys", "--id=k", "--service=socket"]
    assert pudica("keys", "provider", name, cwd=site.folder).returncode == 0
    assert pudica(*reference, "--out=made.pem", cwd=site.folder).returncode == 0
    (site.folder / "pudica.so").unlink()
    site.environment["OPENSSL_CONF"] = site.folder / name / "openssl.cnf"
    assert site.run("openssl", "pkey", "-check", "-noout", "-in", site.folder / "made.pem", cwd="/")

    site.run("openssl", "pkey", "-in", "k.key", "-outform", "DER", "-out", "k.der")
    keys.file.save(site.folder / "other.keys")
    export = ["keys", "export", "web.keys", "--id=k"]
    for arguments in (export, [*export, "--der"], reference):
        assert pudica(*arguments, "--out=made.pem", cwd=site.folder).returncode == 0

    (site.folder / "openssl.cnf").write_text("# mine\n")
    for arguments, cause in (
        ([*reference, "--out=k.key"], "would overwrite"),
        ([*reference, "--out=k.der"], "would overwrite"),
        ([*reference, "--out=other.keys"], "would overwrite"),
        ([*reference, "--id=none"], "give --id one of"),
        ([*reference, f"--service=/{'s' * 107}"], "107 bytes"),
        ([*reference, "--service=k.key"], "neither a socket nor a device"),
        (["keys", "provider", "."], "is not Pudica's"),
        (["keys", "provider", "k.key"], "cannot make the folder"),
    ):
        assert_refused(pudica(*arguments, cwd=site.folder), cause)
