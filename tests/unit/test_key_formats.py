"""Keys that are not plain PEM, and secrets as text: each is found, and its public part is not."""

import base64
import contextlib
import hashlib
import hmac
import json
import shutil
import ssl
import struct
import subprocess
import tempfile
import textwrap
from urllib.parse import quote

import base58
import openpgp.composed as pgp
import pytest
from bech32m import codecs
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, mldsa, mlkem, x25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from dilithium_py import ml_dsa
from kyber_py import ml_kem
from mnemonic import Mnemonic
from openpgp.types import S2kParams, StringToKey

from pudica.validators.errors import InputError
from pudica.validators.search.for_users import scanner_for
from support.keys import certificate, private_bytes
from support.scans import KEY, NUMBERS, P, noise, scan_bytes
from support.secret_files import b64, held, read

RAW = noise(32, 21)


def values(key):
    return {secret.value for secret in key.secrets}


def saved_ways(text):
    yield from (text.replace("\n", "\r\n"), text.replace("\n", " \n"), textwrap.indent(text, "  "))
    yield from (text.encode("utf-8-sig"), text.encode("utf-16"), f"\n{text.rstrip()}")


@pytest.fixture(scope="module")
def gpg():
    home = tempfile.mkdtemp()  # short, for the agent's socket
    with open(f"{home}/gpg-agent.conf", "w") as settings:
        settings.write("s2k-count 65536\n")

    def run(password, *arguments):
        options = ["--homedir", home, "--batch", "--pinentry-mode", "loopback"]
        command = ["gpg", *options, "--passphrase", password, *arguments]
        return subprocess.run(command, capture_output=True, check=True).stdout

    yield run
    subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)
    shutil.rmtree(home, ignore_errors=True)


def public_bytes(private):
    public = private.public_key()
    if hasattr(public, "public_bytes_raw"):
        return public.public_bytes_raw()
    numbers = public.public_numbers()
    number = next(getattr(numbers, name) for name in "nxy" if hasattr(numbers, name))
    return number.to_bytes((number.bit_length() + 7) // 8)


@pytest.mark.parametrize(
    ("primary", "subkey", "password"),
    [
        ("ed25519", "cv25519", ""),
        ("rsa1024", "rsa1024", "secret"),
        ("nistp256", "brainpoolP256r1", "secret"),
        ("dsa1024", "elg1024", ""),
    ],
)
def test_openpgp_keys_from_gpg(folder, gpg, primary, subkey, password):
    user = f"A Throwaway Key <{primary}@example.org>"
    gpg(password, "--quick-gen-key", user, primary, "sign")
    fingerprint = gpg("", "--with-colons", "-K", user).split(b"fpr:::::::::")[1][:40].decode()
    gpg(password, "--quick-add-key", fingerprint, subkey, "encr")
    binary, armour = (gpg(password, *how, "--export-secret-keys", user) for how in ([], ["-a"]))
    public, public_armour = (gpg("", *how, "--export", user) for how in ([], ["-a"]))
    key = read(folder, "key.gpg", binary)
    assert len(key.private) == (1 if subkey == "elg1024" else 2)
    assert all(public_bytes(private) in public for private in key.private)
    assert held(key, binary, armour, public + public_armour) == [not password] * 2 + [False]
    commented = armour.decode().replace("-----\n", "-----\nComment: ours\n", 1)
    for data in (commented, b64(binary), json.dumps({"k": commented}), *saved_ways(commented)):
        assert values(read(folder, "key.asc", data)) == values(key)

    subkeys = read(folder, "sub.gpg", gpg(password, "--export-secret-subkeys", user))
    assert values(subkeys) < values(key)
    assert "elsewhere" in subkeys.gaps[0]
    for data in (public, public_armour, binary[:70], armour[:200]):
        with pytest.raises(InputError, match=r"no private key|damaged|is cut"):
            read(folder, "key.asc", data)
    if password:
        with pytest.raises(InputError, match="wrong password"):
            read(folder, "key.gpg", binary, password=b"wrong")


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("protection", ["none", "cfb", "aead"])
def test_openpgp_keys_of_rfc_9580(folder, version, protection):
    builder = pgp.SecretKeyParamsBuilder().version(version).key_type(pgp.KeyType.ed25519())
    builder = builder.can_sign(True).primary_user_id("throwaway")
    if protection == "cfb":
        s2k = S2kParams.cfb("aes256", StringToKey.iterated("sha256", 96))
    elif protection == "aead":
        s2k = S2kParams.aead("aes256", "ocb", StringToKey.argon2(1, 4, 10))
    made = (builder if protection == "none" else builder.passphrase("secret").s2k(s2k)).generate()
    (private,) = read(folder, "key.asc", made.to_armored()).private
    assert public_bytes(private) == made.primary_key.public_params.key


def b64url(value):
    data = value.to_bytes((value.bit_length() + 7) // 8) if isinstance(value, int) else value
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def test_json_web_keys(folder):
    curve = ec.derive_private_key(int.from_bytes(RAW), ec.SECP256R1())
    point = curve.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
    edwards = ed25519.Ed25519PrivateKey.from_private_bytes(noise(32, 22))
    public = [
        {"kty": "RSA", "n": b64url(NUMBERS.public_numbers.n), "e": "AQAB"},
        {"kty": "EC", "crv": "P-256", "x": b64url(point[1:33]), "y": b64url(point[33:])},
        {"kty": "OKP", "crv": "Ed25519", "x": b64url(public_bytes(edwards))},
        {"kty": "oct", "kid": b64url(noise(32, 23))},
        {"kty": "AKP", "alg": "ML-DSA-44"},
    ]
    secrets = [NUMBERS.d, RAW, noise(32, 22), noise(32, 24), noise(32, 25)]
    members = ["d", "d", "d", "k", "priv"]
    keys = [{**p, m: b64url(s)} for p, m, s in zip(public, members, secrets, strict=True)]
    key = read(folder, "keys.jwks", json.dumps({"keys": keys + public}))
    assert len(key.private) == 3
    assert all(held(key, P, *secrets[1:], *map(json.dumps, keys)))
    assert held(key, json.dumps(public), point) == [False, False]
    for name, text in (("k", json.dumps(keys[1])), ("a.env", f"JWK='{json.dumps(keys[1])}'")):
        assert held(read(folder, name, text), RAW, json.dumps(public)) == [True, False]
    with pytest.raises(InputError, match="no secret"):
        read(folder, "keys.json", json.dumps({"keys": public}))


def test_a_diffie_hellman_key(folder):
    pem = subprocess.check_output(
        ["openssl", "genpkey", "-algorithm", "DH", "-pkeyopt", "group:ffdhe2048"]
    )
    text = subprocess.check_output(["openssl", "pkey", "-text", "-noout"], input=pem)
    x = bytes.fromhex(text.split(b"private-key:")[1].split(b"public")[0].decode().replace(":", ""))
    public = subprocess.check_output(["openssl", "pkey", "-pubout", "-outform", "DER"], input=pem)
    assert held(read(folder, "dh.pem", pem), x[::-1], public) == [True, False]


def der(tag, *parts):
    body = b"".join(parts)
    size = bytes([len(body)]) if len(body) < 128 else b"\x82" + len(body).to_bytes(2)
    return bytes([tag]) + size + body


@pytest.mark.parametrize(
    ("scheme", "number"),
    [
        (ml_kem.ML_KEM_512, "0401"),
        (ml_kem.ML_KEM_768, "0402"),
        (ml_kem.ML_KEM_1024, "0403"),
        (ml_dsa.ML_DSA_44, "0311"),
        (ml_dsa.ML_DSA_65, "0312"),
        (ml_dsa.ML_DSA_87, "0313"),
    ],
    ids=range(6),
)
def test_lattice_keys_in_every_shape(folder, scheme, number):
    seed = noise(64 if number.startswith("04") else 32, 26)
    public, expanded = scheme.key_derive(seed)
    header = b"\2\1\0" + der(0x30, der(6, bytes.fromhex("60864801650304" + number)))
    shapes = [der(0x80, seed), der(0x30, der(4, seed), der(4, expanded)), der(4, expanded)]
    files = [der(0x30, header, der(4, shape)) for shape in shapes]
    pem = f"-----BEGIN PRIVATE KEY-----\n{b64(files[1])}\n-----END PRIVATE KEY-----\n"
    for data in (pem, *files, expanded, expanded.hex(), base64.encodebytes(expanded)):
        key = read(folder, "key", data)
        has_seed = data in (pem, *files[:2])
        memories = (expanded[200:264], seed[:32], public + hashlib.sha3_256(public).digest())
        assert held(key, *memories) == [True, has_seed, False]
    with pytest.raises(InputError, match="damaged"):
        read(folder, "key", files[1].replace(seed[:8], bytes(8)))


def test_a_seed_of_one_repeated_byte(folder):
    key = read(folder, "key", private_bytes(mldsa.MLDSA44PrivateKey.from_seed_bytes(b"*" * 32)))
    memories = (noise(50) + b"*" * size + noise(50) for size in (32, 31, 79))
    assert [scan_bytes(data, scanner_for([key])).count for data in memories] == [1, 0, 0]
    assert "regular" in key.gaps[1]


def test_an_ml_kem_key_as_libraries_compute_with_it(folder):
    public, expanded = ml_kem.ML_KEM_768.key_derive(noise(64, 26))

    def unpacked(data):
        number = int.from_bytes(data[:384], "little")
        return struct.pack("<256H", *(number >> 12 * at & 4095 for at in range(256)))

    assert held(read(folder, "dk", expanded), unpacked(expanded), unpacked(public)) == [True, False]


def test_encrypted_lattice_keys(folder):
    for kind, seed in ((mlkem.MLKEM768PrivateKey, noise(64, 27)), (mldsa.MLDSA65PrivateKey, RAW)):
        private = kind.from_seed_bytes(seed)
        key = read(folder, "key.pem", private_bytes(private, "PEM", "PKCS8", b"secret"))
        assert held(key, seed, public_bytes(private)) == [True, False]


def bech32(prefix, data, variant=codecs.Encoding.BECH32):
    return codecs.bech32_encode(prefix, bytes(codecs.convertbits(data, 8, 5)), variant)


def test_age_identities(folder):
    secrets = [RAW, noise(32, 28)]
    public = [public_bytes(x25519.X25519PrivateKey.from_private_bytes(each)) for each in secrets]
    first, second, stranger = (bech32("age-secret-key-", s).upper() for s in [*secrets, noise(32)])
    comments = [
        f"# created: 2026-01-02T03:04:05Z\n# public key: {bech32('age', p)}\n" for p in public
    ]
    text = f"{comments[0]}{first}\n{comments[1]}{second}\n"
    key = read(folder, "keys.txt", text)
    assert all(held(key, *secrets, first, second.lower()))
    assert not any(held(key, "".join(comments), f"\n{stranger}\n", b"".join(public)))
    for data in saved_ways(text):
        assert values(read(folder, "keys.txt", data)) == values(key)


@pytest.mark.parametrize("variant", codecs.Encoding)
def test_bech32_in_a_field(folder, variant):
    public = bech32("npub", noise(32, 29))
    key = read(folder, "a.env", f"A={bech32('nsec', RAW, variant)}\nB={public}\n")
    assert held(key, RAW, public, noise(32, 29)) == [True, False, False]


def test_wallet_keys_in_base58(folder):
    def extended(version, key):
        return base58.b58encode_check(bytes.fromhex(version) + bytes(9) + noise(32, 30) + key)

    xprv = extended("0488ade4", b"\0" + RAW)
    others = [extended("0488ade4", b"\0" + noise(32, 31)), extended("0488b21e", b"\2" + noise(32))]
    for text in (xprv, base58.b58encode_check(b"\x80" + RAW + b"\1")):
        assert held(read(folder, "k", text), text, RAW, *others) == [True, True, False, False]


def test_the_public_half_of_a_nacl_key_is_no_secret(folder):
    public = public_bytes(ed25519.Ed25519PrivateKey.from_private_bytes(RAW))
    for data in (RAW + public, json.dumps(list(RAW + public)), (RAW + public).hex()):
        assert held(read(folder, "id.json", data), RAW, public, public.hex()) == [
            True,
            False,
            False,
        ]


@pytest.mark.parametrize(
    "prefix",
    ["ghp_", "sk_live_", "sk-ant-api03-", "xoxb-1234567890-123456789012-", "ourcompany_prod_key_"],
)
def test_a_tokens_prefix_is_no_secret(folder, prefix):
    ours, theirs = (base58.b58encode(noise(24, seed)).decode() for seed in (32, 33))
    key = read(folder, "token", f"{prefix}{ours}\n")
    assert held(key, prefix + ours, ours[10:], prefix + theirs, prefix) == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    "spell",
    [
        lambda key: json.dumps(list(key)),
        lambda key: json.dumps(list(key), separators=",:"),
        lambda key: ", ".join(f"0x{byte:02x}" for byte in key),
        lambda key: key.hex(":"),
        lambda key: str(int.from_bytes(key)),
    ],
    ids=range(5),
)
def test_a_row_of_numbers_is_told_from_other_rows(folder, spell):
    value = noise(64, 36)
    key = read(folder, "key", spell(value))
    assert held(key, value, spell(value)[30:], spell(noise(1500, 37))) == [True, True, False]


def test_a_word_in_a_password_is_no_finding(folder):
    key = read(folder, "password", "Administrator2026xyz\n")
    assert held(key, "Administrator2026xyz", "Administrator") == [True, False]


@pytest.mark.parametrize(
    ("language", "size"), [("english", 16), ("english", 32), ("spanish", 20), ("japanese", 16)]
)
def test_a_recovery_phrase(folder, language, size):
    wallet, entropy = Mnemonic(language), noise(size, 34)
    phrase = wallet.to_mnemonic(entropy)
    words, seed = phrase.split(), wallet.to_seed(phrase)
    master = hmac.digest(b"Bitcoin seed", seed, "sha512")[:32]
    numbered = "".join(f"{n}. {word}\n" for n, word in enumerate(words, 1))
    files = {
        "plain": phrase + "\n",
        "numbered": "Seed phrase:\n" + numbered,
        "pasted": f"\x1b[1m{phrase}\x1b[0m\0",
        "upper": "\n".join(words).upper(),
        "a.env": f'WALLET="{phrase}"\nB=1',
        "a.json": json.dumps({"words": words}),
    }
    ordinary = [*(s.join(wallet.wordlist) for s in ("\n", " ", "")), " ".join(words[2:5])]
    for name, text in files.items():
        key = read(folder, name, text)
        assert all(held(key, phrase, phrase.encode()[16:], seed, entropy, master[::-1])), name
        assert not any(held(key, *ordinary, "Seed phrase:")), name


def test_a_phrase_with_its_passphrase_gives_that_seed(folder):
    phrase = Mnemonic("english").to_mnemonic(noise(16, 35))
    key = read(folder, "a.json", json.dumps({"mnemonic": phrase, "passphrase": "TREZOR"}))
    assert held(key, Mnemonic.to_seed(phrase, "TREZOR")) == [True]


@pytest.mark.parametrize("text", ["Tr0ub4dor-xK9", "Grüße-aus-Köln9", "äöüéèàçñ", 'пароль&"9'])
def test_text_as_runtimes_and_files_hold_it(folder, text):
    key = read(folder, "password", text)
    codings = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
    codings += ["latin-1"] if max(text) <= "\xff" else []
    forms = [text.encode(coding) for coding in codings]
    forms += [json.dumps(text).encode(), quote(text).encode()]
    assert all(held(key, *(bytes(shift) + form for form in forms for shift in range(8))))
    assert not any(held(key, *((text[4:] + text[:4]).encode(coding) for coding in codings)))


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_key_log_of_a_real_handshake(folder, version):
    pem = private_bytes(KEY) + certificate(KEY).public_bytes(Encoding.PEM)
    (folder / "server.pem").write_bytes(pem)
    server, client = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    server.load_cert_chain(folder / "server.pem")
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
    client.maximum_version, client.keylog_filename = version, folder / version.name
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    for end in [client.wrap_bio(down, up), server.wrap_bio(up, down, server_side=True)] * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    text = (folder / version.name).read_text()
    rows = [line.split() for line in text.splitlines() if not line.startswith("#")]
    key = read(folder, "keys.log", text)
    assert rows and all(held(key, *(bytes.fromhex(row[2]) for row in rows)))
    assert not any(held(key, bytes.fromhex(rows[0][1]), *(" ".join(row[:2]) for row in rows)))
    for data in (*saved_ways(text), text.upper()):
        assert values(read(folder, "keys.log", data)) == values(key)
    assert "cut" in read(folder, "keys.log", text + " ".join(rows[0])[:-60]).gaps[0]


def key_log(lines):
    entries = ((noise(32, -n).hex(), noise(48, 9000 + n).hex()) for n in range(lines))
    return "".join(f"CLIENT_RANDOM {random} {secret}\n" for random, secret in entries)


def test_a_long_key_log_is_searched_in_fewer_forms_and_says_so(folder):
    key = read(folder, "keys.log", key_log(1000))
    assert held(key, noise(48, 9999), noise(32, -999)) == [True, False]
    assert "rare encodings" in key.gaps[0]
    with pytest.raises(InputError, match="more than 2,500"):
        read(folder, "keys.log", key_log(2501))
