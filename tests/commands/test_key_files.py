"""`pudica keys` and the wrapped key file."""

import json
import resource
import stat
import subprocess
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from hypothesis import given
from hypothesis import strategies as st

from pudica.targets.keys.keyfile import KeyFile
from pudica.targets.keys.keysource import KeySource
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.keys.wrapping import wrap_key
from pudica.validators.dumps import open_dump
from pudica.validators.errors import InputError
from pudica.validators.search.scanner import Scanner
from support.keys import key_from_primes, private_bytes, seeded_key
from support.services import service_of
from support.tools import PUDICA, assert_refused, pudica


@pytest.fixture
def lab(folder):
    keys = LabKeys.of({"first": seeded_key(1024)})
    keys.file.save(folder / "keys")
    (folder / "passphrase").write_bytes(keys.passphrase)
    return keys


def add(folder, verb, *arguments, **options):
    passphrase = ["--passphrase-file", folder / "passphrase"]
    return pudica("keys", verb, folder / "keys", *arguments, *passphrase, **options)


@pytest.mark.needs("aesni")
def test_generate_import_list_export_and_serve(folder):
    imported = seeded_key(3072)
    (folder / "passphrase").write_text("cafe\u0301 au lait\n")
    (folder / "key").write_bytes(private_bytes(imported, "DER"))
    assert add(folder, "generate", "--id", "new").returncode == 0
    (folder / "passphrase").write_bytes("caf\u00e9 au lait \r\n".encode("utf-8-sig"))
    assert add(folder, "import", folder / "key", "--id", "old").returncode == 0
    assert stat.S_IMODE((folder / "keys").stat().st_mode) == 0o600

    rows = json.loads(pudica("keys", "list", folder / "keys", "--json").stdout)
    assert [(row["id"], row["bits"]) for row in rows] == [("new", 2048), ("old", 3072)]
    pem = pudica("keys", "export", folder / "keys", "--id", "old").stdout
    assert serialization.load_pem_public_key(pem.encode()) == imported.public_key()

    file = KeyFile.load(folder / "keys")
    passphrase = "caf\u00e9 au lait".encode()
    keys = LabKeys({"old": imported}, passphrase, file, file.unlock(passphrase), KeySource())
    with service_of("lab-peapods-notsx", keys, folder) as service, service.connect() as client:
        assert len(client.sign("new", b"m")) + len(client.sign("old", b"m")) == 256 + 384
    with open_dump(folder / "keys") as capture:
        assert Scanner(keys.secrets()).scan(capture).count == 0


@pytest.mark.parametrize("form", ["PKCS8", "TraditionalOpenSSL"])
def test_import_of_an_encrypted_key(lab, folder, form):
    (folder / "key").write_bytes(private_bytes(seeded_key(2048), "PEM", form, b"secret"))
    assert_refused(add(folder, "import", folder / "key"), "--password-file")
    options = [folder / "key", "--password-file", "-"]
    assert_refused(add(folder, "import", *options, input=b"wrong\n"), "wrong password")
    assert add(folder, "import", *options, input=b"secret\n").returncode == 0


def test_refusals_leave_the_file_as_it_was(lab, folder):
    before = (folder / "keys").read_bytes()
    (folder / "ed").write_bytes(private_bytes(ed25519.Ed25519PrivateKey.generate()))
    (folder / "small").write_bytes(private_bytes(seeded_key(1536)))
    (folder / "cut").write_bytes(private_bytes(seeded_key(1024))[:400])

    assert_refused(add(folder, "generate", "--id", "first"), "already has")
    assert_refused(add(folder, "generate", "--id", "no spaces"), "no key id")
    assert_refused(add(folder, "import", folder / "ed"), "RSA")
    assert_refused(add(folder, "import", folder / "small"), "not 1536")
    assert_refused(add(folder, "import", folder / "cut"), "is cut")
    assert_refused(add(folder, "import", "/dev/zero"), "larger than")
    assert_refused(pudica("keys", "export", folder / "keys", "--out", folder / "keys"), "overwrite")
    assert_refused(pudica("keys", "generate", folder / "keys"), "--passphrase-file")

    def full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert_refused(add(folder, "generate", preexec_fn=full_disk), "cannot write")
    (folder / "passphrase").write_text("wrong")
    assert_refused(add(folder, "generate"), "wrong passphrase")
    assert (folder / "keys").read_bytes() == before
    assert not list(folder.glob(".pudica-*"))


def test_another_kind_of_file_is_never_overwritten(lab, folder):
    (folder / "keys").write_text("my notes")
    assert_refused(add(folder, "generate"), "not a Pudica key file")
    assert (folder / "keys").read_text() == "my notes"


def test_editors_at_the_same_time_lose_no_key(lab, folder):
    command = [
        *PUDICA,
        "keys",
        "generate",
        folder / "keys",
        "--passphrase-file",
        folder / "passphrase",
    ]
    editors = [subprocess.Popen([*command, "--bits=1024", f"--id=k{n}"]) for n in range(6)]
    assert [editor.wait() for editor in editors] == [0] * 6
    assert len(KeyFile.load(folder / "keys").keys) == 7


@given(data=st.data())
def test_any_cut_or_changed_byte_is_noticed(lab, folder, data):
    whole = (folder / "keys").read_bytes()
    at = data.draw(st.integers(0, len(whole) - 1))
    flipped = bytes([whole[at] ^ 1 << data.draw(st.integers(0, 7))])
    for damaged in (whole[:at], whole[:at] + flipped + whole[at + 1 :]):
        (folder / "damaged").write_bytes(damaged)
        with pytest.raises(InputError, match=r"cut or altered|format version"):
            KeyFile.load(folder / "damaged")


def test_a_forgery_with_a_right_checksum_is_noticed(lab, folder):
    replace(lab.file, keys=(replace(lab.file.keys[0], id="second"),)).save(folder / "keys")
    with pytest.raises(InputError, match="altered"):
        KeyFile.load(folder / "keys").unlock(lab.passphrase)


def test_line_ends_and_a_bom_do_not_matter(lab, folder):
    text = (folder / "keys").read_text().replace("\n", "\r\n") + "\r\n"
    (folder / "keys").write_bytes(text.encode("utf-8-sig"))
    assert KeyFile.load(folder / "keys") == lab.file


def test_unbalanced_primes_are_refused():
    p, q = (seeded_key(bits).private_numbers().p for bits in (1024, 3072))
    with pytest.raises(InputError, match="1024 bits each"):
        wrap_key("k", key_from_primes(p, q).private_numbers(), bytes(16))


def test_format_1_stays_as_released(folder, monkeypatch):
    """With its randomness fixed, version 1 is this very file. No key has to be committed."""
    monkeypatch.setattr("os.urandom", lambda size: bytes(range(size)))
    file, unlocked = KeyFile.create(b"version one", cost=10)
    file.with_key("k", seeded_key(1024).private_numbers(), unlocked).save(folder / "keys")
    assert (
        json.loads((folder / "keys").read_text())["checksum"]
        == "846d424d733969329fd427aa0d348f4c410c673e6f4a1a372228228117d573b8"
    )
    assert KeyFile.load(folder / "keys").unlock(b"version one") == unlocked
