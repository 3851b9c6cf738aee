"""Key and secret files as people have them."""

import base64
import hashlib
import json
import subprocess
import textwrap

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import pkcs12
from hypothesis import given
from hypothesis import strategies as st

from pudica.validators.errors import InputError
from pudica.validators.keys.user_keys import load_moduli, load_user_key, secrets_of
from pudica.validators.search.scanner import Scanner
from support.keys import certificate, private_bytes, seeded_key
from support.scans import KEY, NUMBERS, noise, scan_bytes

KEYS = {
    "rsa": KEY,
    "p256": ec.derive_private_key(int.from_bytes(noise(31)), ec.SECP256R1()),
    "p384": ec.derive_private_key(int.from_bytes(noise(47)), ec.SECP384R1()),
    "ed25519": ed25519.Ed25519PrivateKey.from_private_bytes(noise(32)),
}
PEM = private_bytes(KEY).decode()
CERTIFICATE = certificate(KEY).public_bytes(serialization.Encoding.PEM).decode()
AES = noise(32, 9)


def load(folder, data, password=b"secret"):
    path = folder / "clé de test"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return [secret.value for secret in load_user_key(path, lambda _: password).secrets]


def values_of(key):
    return [secret.value for secret in secrets_of(key, "")]


@pytest.mark.parametrize("password", [None, b"secret"])
@pytest.mark.parametrize("kind", KEYS)
def test_every_container(folder, kind, password):
    key = KEYS[kind]
    protection = serialization.NoEncryption()
    protection = serialization.BestAvailableEncryption(password) if password else protection
    files = [private_bytes(key, encoding, "PKCS8", password) for encoding in ("PEM", "DER")]
    files += [private_bytes(key, "PEM", "OpenSSH", password)]
    files += [pkcs12.serialize_key_and_certificates(b"k", key, None, None, protection)]
    if kind != "ed25519":
        files += [private_bytes(key, "PEM", "TraditionalOpenSSL", password)]
        files += [private_bytes(key, "DER", "TraditionalOpenSSL")] * (not password)
    for data in files:
        assert load(folder, data) == values_of(key)
        if password:
            with pytest.raises(InputError, match="wrong password"):
                load(folder, data, b"wrong")


def test_files_from_the_real_tools(folder):
    (folder / "pem").write_text(PEM + CERTIFICATE)
    export = ["openssl", "pkcs12", "-export", "-in", folder / "pem", "-passout", "pass:secret"]
    for flags in ([], ["-legacy"]):
        assert load(folder, subprocess.check_output(export + flags)) == values_of(KEY)
    text = subprocess.check_output(["openssl", "rsa", "-in", folder / "pem", "-text"])
    assert load(folder, text) == values_of(KEY)
    assert load(
        folder, subprocess.check_output(["openssl", "ecparam", "-genkey", "-name", "P-256"])
    )


@pytest.mark.parametrize(
    "data",
    [
        PEM.replace("\n", "\r\n"),
        PEM.replace("\n", "\r"),
        PEM.replace("\n", " "),
        PEM.replace("\n", " \t\n\n"),
        PEM.encode("utf-8-sig"),
        PEM.encode("utf-16"),
        "Clé du serveur\n".encode("cp1252") + PEM.encode(),
        textwrap.indent(PEM, "    ").rstrip(),
        CERTIFICATE + PEM,
        PEM + CERTIFICATE,
        json.dumps({"private_key": PEM}),
        base64.b64encode(PEM.encode()),
        base64.encodebytes(private_bytes(KEY, "DER")),
        private_bytes(KEY, "DER").hex(),
        private_bytes(KEY, "DER") + b"\r\n",
        f"data:\n  tls.crt: {base64.b64encode(CERTIFICATE.encode()).decode()}\n"
        f"  tls.key: {base64.b64encode(PEM.encode()).decode()}\n",
    ],
    ids=range(16),
)
def test_untidy_files_give_the_same_key(folder, data):
    assert load(folder, data) == values_of(KEY)


def test_every_key_in_a_file_counts(folder):
    both = PEM.encode() + private_bytes(KEYS["p256"])
    assert load(folder, both) == values_of(KEY) + values_of(KEYS["p256"])


@pytest.mark.parametrize(
    "data",
    [
        AES,
        AES + b"\n",
        AES.hex() + "\r\n",
        AES.hex(":").upper().encode("utf-8-sig"),
        AES.hex().encode("utf-16"),
        ", ".join(f"0x{byte:02x}" for byte in AES),
        f"  {base64.b64encode(AES).decode()} \n\n",
        base64.urlsafe_b64encode(AES).rstrip(b"="),
        f'# production\nexport KEY="{AES.hex()}"\n',
        f"My AES key\n{AES.hex()}\n",
        json.dumps({"id": 7, "value": AES.hex()}),
        f"db:\n  key: {base64.b64encode(AES).decode()}\n",
        f"aes.key={AES.hex()} # production",
        f"uint8_t k[] = {{{', '.join(map(hex, AES))}}};",
    ],
    ids=range(14),
)
def test_spellings_of_a_raw_secret(folder, data):
    assert AES in load(folder, data)


def test_a_file_that_can_be_read_several_ways_is_searched_in_all(folder):
    text = AES[:16].hex()
    assert set(load(folder, text + "\n")) == {AES[:16], text.encode(), base64.b64decode(text)}


def test_what_stands_beside_a_secret_is_no_secret(folder):
    values = load(folder, "DB_HOST=localhost\nDB_PASSWORD='#sunshine day'\n")
    assert b"#sunshine day" in values
    assert b"localhost" not in values
    header, signature = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9", base64.urlsafe_b64encode(AES)[:-1]
    values = load(folder, f"{header}.eyJzdWIiOiIxMjM0NTY3ODkwIn0.{signature.decode()}")
    assert set(values) == {signature, AES}


def test_a_raw_key_that_starts_like_der_is_still_a_raw_key(folder):
    key = b"\x30\x41\x30\x07\x02" + AES[:27]
    assert key in load(folder, key)


def test_expanded_ed25519_and_equivalent_exponents_are_found():
    expanded = hashlib.sha512(noise(32)).digest()
    scanner = Scanner(secrets_of(KEYS["ed25519"], ""))
    assert scan_bytes(expanded[:32], scanner).count == scan_bytes(expanded[32:], scanner).count == 1
    d = pow(65537, -1, (NUMBERS.p - 1) * (NUMBERS.q - 1)).to_bytes(256, "little")
    assert [f.secret for f in scan_bytes(d, Scanner(secrets_of(KEY, ""))).findings] == ["d"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "too short"),
        (b"hunter2\n", "too short"),
        (bytes(32), "too regular"),
        (noise(5000), "bytes long"),
        (CERTIFICATE, "--cert"),
        (certificate(KEY).public_bytes(serialization.Encoding.DER), "--cert"),
        (
            KEY.public_key().public_bytes(
                serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
            ),
            "--cert",
        ),
        (PEM[:900], "is cut"),
        (PEM[100:], "BEGIN"),
        (private_bytes(KEY, "DER")[:900], "damaged"),
        (PEM.replace("PRIVATE KEY", "PGP MESSAGE"), "cannot read"),
        ('{"kty": "RSA", "p": "abcdefghijkl"}', "JSON Web Key"),
        ("PuTTY-User-Key-File-3: ssh-rsa\n", "PuTTY"),
        ("Created: 20240101T000000\nKey: (private-key (ecc (curve Ed25519)(q\n", "gpg-agent"),
        (b"\7\2\0\0\0\xa4\0\0RSA2" + bytes(range(200)), "Microsoft"),
        ("untrusted comment: minisign encrypted secret key\nRWRTY0Iy\n", "minisign"),
        ('{"crypto": {"ciphertext": "5318b4d5bcd28de6", "kdf": "scrypt"}}', "encrypted wallet"),
        ("Private-Key: (256 bit)\npriv:\n    c2:45:f5:d0:33:67:76:b1:40:88\n", "listing"),
    ],
    ids=range(18),
)
def test_what_would_give_a_false_pass_is_refused(folder, data, cause):
    with pytest.raises(InputError, match=cause):
        load(folder, data)


def test_certificates(folder):
    other = certificate(seeded_key(1024)).public_bytes(serialization.Encoding.PEM).decode()
    for text in (other + CERTIFICATE, private_bytes(KEY, password=b"x").decode() + CERTIFICATE):
        (folder / "cert").write_text(text, newline="\r\n")
        assert NUMBERS.public_numbers.n in load_moduli(folder / "cert")
    (folder / "cert").write_bytes(
        certificate(KEYS["p256"]).public_bytes(serialization.Encoding.DER)
    )
    with pytest.raises(InputError, match="no RSA certificate"):
        load_moduli(folder / "cert")


@pytest.mark.parametrize(
    ("encoding", "form"), [("PEM", "PKCS8"), ("DER", "PKCS8"), ("PEM", "OpenSSH")]
)
@given(data=st.data())
def test_a_damaged_rsa_key_is_refused_or_gives_the_right_primes(folder, encoding, form, data):
    whole = private_bytes(KEY, encoding, form)
    # Without its first few bytes, nothing says that the file was ever a key.
    at = data.draw(st.integers(7 if encoding == "DER" else 0, len(whole) - 1))
    changed = whole[:at] + data.draw(st.binary(min_size=1, max_size=3)) + whole[at + 1 :]
    for damaged in (changed, whole[: max(at, 40)]):
        try:
            assert values_of(KEY)[:2] == load(folder, damaged)[:2]
        except InputError as error:
            assert "clé de test" in str(error)


@given(
    st.binary(max_size=80) | st.text(max_size=80).map(lambda text: text.encode(errors="replace"))
)
def test_any_file_is_refused_or_can_be_found(folder, data):
    (folder / "secret").write_bytes(data)
    try:
        secrets = load_user_key(folder / "secret", lambda _: b"").secrets
    except InputError:
        return
    for secret in secrets:
        assert scan_bytes(b"\0" + secret.value, Scanner([secret])).count >= 1
