"""Signatures are traced to their nonces and halves, however real tools write them."""

import base64
import hashlib
import json
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from urllib.parse import quote

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, padding, utils

from pudica.lab.check.life import sockets
from pudica.lab.check.signing.spotting import candidates
from pudica.lab.check.signing.working_values import MAX_SIGNATURES, WorkingValues
from pudica.validators.derived.nonces import ED448_ORDER, ED25519_ORDER, NONCE, PRODUCT
from support.keys import certificate, private_bytes
from support.scans import KEY, NUMBERS, noise

MESSAGE = b"pay 5 to the bearer"
P256 = ec.derive_private_key(int.from_bytes(noise(31)), ec.SECP256R1())
ED25519 = ed25519.Ed25519PrivateKey.from_private_bytes(noise(32))
KEYS = {"rsa": KEY, "p256": P256, "ed25519": ED25519}


def traced(key, text, messages=(MESSAGE,)):
    values = WorkingValues(key, "k")
    values.add(candidates(text, messages), expected=True)
    return values


def numbers(values, part):
    return {s.number for each in values.signatures.values() for s in each if s.part == part}


def ecdsa(key, nonce, digest):
    order = key.curve.group_order
    r = ec.derive_private_key(nonce, key.curve).public_key().public_numbers().x % order
    s = (int.from_bytes(digest) + r * key.private_numbers().private_value) * pow(nonce, -1, order)
    return r, s % order


def url_safe(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


SPELLINGS = {
    "raw": lambda s: s,
    "raw with a line end": lambda s: s + b"\n",
    "after a header": lambda s: b"\0\0\1\x0e" + s,
    "labelled hex": lambda s: b"SHA2-256(file)= " + s.hex().encode() + b"\ndone\n",
    "0x": lambda s: b"sig=0x" + s.hex().upper().encode(),
    "od": lambda s: b" " + s.hex(" ").encode() + b"\n",
    "wrapped base64": base64.encodebytes,
    "json": lambda s: json.dumps({"n": 1, "signature": base64.b64encode(s).decode()}).encode(),
    "base64url": lambda s: b"https://localhost/?s=" + url_safe(s) + b"&x",
    "wrapped, among words": lambda s: b"Signature\n" + base64.encodebytes(s) + b"done\n",
    "wrapped, in JSON": lambda s: json.dumps([base64.encodebytes(s).decode()]).encode(),
    "PHP's JSON": lambda s: b'{"s":"' + base64.b64encode(s).replace(b"/", b"\\/") + b'"}',
    "in a query": lambda s: b"?s=" + quote(base64.b64encode(s), safe="").encode(),
    "Python": lambda s: f"signed: {s!r}\n".encode(),
    "Rust": lambda s: f"Signature({list(s)})".encode(),
    "Go": lambda s: f"sig [{' '.join(map(str, s))}]".encode(),
    "Java": lambda s: str([(byte + 128) % 256 - 128 for byte in s]).encode(),
    "C array": lambda s: f"sig[] = {{{', '.join(map(hex, s))}}};".encode(),
    "labelled, with colons": lambda s: b"Signature: " + s.hex(":").encode() + b"\nok",
    "one number": lambda s: b"s = %d" % int.from_bytes(s),
    "listing": lambda s: subprocess.check_output(["od", "-v", "-Ax", "-tx1z"], input=s),
    "amid other bytes": lambda s: b"\1\2\3" + s + b"trailer",
    "after its length": lambda s: noise(5000) + len(s).to_bytes(4) + s + noise(100),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(spelling):
    nonce = int.from_bytes(noise(31, 5))
    signature = utils.encode_dss_signature(*ecdsa(P256, nonce, hashlib.sha256(MESSAGE).digest()))
    values = traced(P256, SPELLINGS[spelling](signature))
    assert (numbers(values, NONCE), values.gaps()) == ({nonce, P256.curve.group_order - nonce}, [])
    signature = KEY.sign(b"anything", padding.PKCS1v15(), hashes.SHA256())
    values = traced(KEY, SPELLINGS[spelling](signature))
    assert int.from_bytes(signature) % NUMBERS.p in numbers(values, "a signature mod p")


@pytest.mark.parametrize(
    "form", ["r={:x}\ns={:x}", "({}, {})", '{{"R":"0x{:X}","S":"0x{:X}"}}', "1f{:064x}{:064x}"]
)
def test_r_and_s_as_numbers(form):
    nonce = int.from_bytes(noise(31, 5))
    text = form.format(*ecdsa(P256, nonce, hashlib.sha256(MESSAGE).digest())).encode()
    values = traced(P256, text)
    assert (nonce in numbers(values, NONCE), values.gaps()) == (True, [])


def test_a_signature_without_a_frame_is_a_gap_if_its_message_is_unknown():
    r, s = ecdsa(P256, int.from_bytes(noise(31, 5)), hashlib.sha256(MESSAGE).digest())
    for key, other, raw in (
        (P256, ED25519, r.to_bytes(32) + s.to_bytes(32)),
        (ED25519, P256, ED25519.sign(MESSAGE)),
    ):
        text = raw.hex().encode()
        assert "message is unknown" in traced(key, text, [b"other"]).gaps()[0]
        assert traced(other, text).gaps([traced(key, text)]) == []
    assert len(traced(ED25519, ED25519.sign(MESSAGE) + MESSAGE, ()).signatures) == 1


@pytest.mark.parametrize("salt", [padding.PSS.DIGEST_LENGTH, padding.PSS.MAX_LENGTH])
def test_pss_amid_other_bytes(salt):
    scheme = padding.PSS(padding.MGF1(hashes.SHA384()), salt)
    signature = KEY.sign(MESSAGE, scheme, hashes.SHA384())
    assert int.from_bytes(signature) in traced(KEY, b"sig" + signature + b"end").signatures


def test_digests_and_public_keys_are_no_gap():
    point = P256.public_key().public_numbers()
    lines = [noise(32, seed).hex() for seed in range(2000)]
    lines += [hashlib.sha512(MESSAGE).hexdigest(), f"{point.x:064x}{point.y:064x}"]
    assert traced(P256, "\n".join(lines).encode()).gaps() == []


def test_a_signature_that_was_sent_is_a_gap_unless_it_is_a_certificates():
    def gaps(data):
        values = WorkingValues(P256, "k")
        values.add(candidates(b"\x16\3\3" + data, []))
        return values.gaps()

    assert "message is unknown" in gaps(P256.sign(MESSAGE, ec.ECDSA(hashes.SHA256())))[0]
    assert gaps(certificate(P256).public_bytes(serialization.Encoding.DER)) == []


@pytest.mark.parametrize(
    "curve", [ec.SECP256K1(), ec.SECP384R1(), ec.SECP521R1()], ids=lambda c: c.name
)
def test_a_jwt_with_a_low_s(curve):
    key, nonce = ec.derive_private_key(12345 << 200, curve), int.from_bytes(noise(31, 6))
    signed = url_safe(b'{"alg":"ES256"}') + b"." + url_safe(b'{"sub":"x"}')
    r, s = ecdsa(key, nonce, hashlib.sha256(signed).digest())
    size = (curve.key_size + 7) // 8
    token = signed + b"." + url_safe(r.to_bytes(size) + (curve.group_order - s).to_bytes(size))
    assert nonce in numbers(traced(key, b"Bearer " + token, ()), NONCE)


@pytest.mark.parametrize("kind", KEYS)
def test_ssh_keygen_and_a_certificate_request(kind, folder):
    (path := folder / "key").touch(0o600)
    for form, command in (
        ("OpenSSH", ["ssh-keygen", "-q", "-Y", "sign", "-n", "file", "-f", path]),
        ("PKCS8", ["openssl", "req", "-new", "-subj", "/CN=x", "-key", path]),
        ("PKCS8", ["openssl", "req", "-x509", "-subj", "/CN=x", "-key", path]),
    ):
        path.write_bytes(private_bytes(KEYS[kind], form=form))
        values = traced(KEYS[kind], subprocess.check_output(command, input=MESSAGE))
        assert (len(values.signatures), values.gaps()) == (1, []), command


@pytest.mark.filterwarnings("ignore:DSA")
def test_dsa(folder):
    group = subprocess.check_output(["openssl", "dsaparam", "-genkey", "-noout", "1024"])
    key = serialization.load_pem_private_key(group, None)
    signature = key.sign(MESSAGE, hashes.SHA256())
    group, (r, _) = key.parameters().parameter_numbers(), utils.decode_dss_signature(signature)
    assert r in {pow(group.g, k, group.p) % group.q for k in numbers(traced(key, signature), NONCE)}


@pytest.mark.parametrize(
    ("key", "order"),
    [(ED25519, ED25519_ORDER), (ed448.Ed448PrivateKey.from_private_bytes(noise(57)), ED448_ORDER)],
    ids=["ed25519", "ed448"],
)
def test_an_edwards_nonce_gives_the_key(key, order):
    signature, seed = key.sign(MESSAGE), key.private_bytes_raw()
    size, public = len(seed), key.public_key().public_bytes_raw()
    if size == 32:
        digest = hashlib.sha512(signature[:size] + public + MESSAGE).digest()
        scalar = int.from_bytes(hashlib.sha512(seed).digest()[:32], "little") & 2**254 - 8 | 2**254
    else:
        digest = hashlib.shake_256(b"SigEd448\0\0" + signature[:size] + public + MESSAGE).digest(
            114
        )
        scalar = int.from_bytes(hashlib.shake_256(seed).digest(56), "little") & ~3 | 2**447
    product = int.from_bytes(digest, "little") * scalar % order
    values = traced(key, signature)
    assert numbers(values, NONCE) == {
        (int.from_bytes(signature[size:], "little") - product) % order
    }
    assert numbers(values, PRODUCT) == {product}


def test_a_ciphertext_that_was_given():
    values, number = WorkingValues(KEY, "k"), int.from_bytes(noise(255))
    values.add_inputs([pow(number, 65537, NUMBERS.public_numbers.n).to_bytes(256)])
    assert numbers(values, "a decryption mod q") == {number % NUMBERS.q}


def test_what_is_not_traced_is_named():
    signatures = [P256.sign(MESSAGE, ec.ECDSA(hashes.SHA256())) for _ in range(MAX_SIGNATURES + 1)]
    text = b"\n".join(each.hex().encode() for each in signatures)
    assert f"more than {MAX_SIGNATURES} signatures" in traced(P256, text).gaps()[0]
    assert "message is unknown" in traced(P256, signatures[0], [b"other"]).gaps()[0]
    other = ec.derive_private_key(5 << 200, ec.SECP256R1())
    assert traced(other, signatures[0]).gaps([traced(P256, signatures[0])]) == []
    assert traced(other, certificate(P256).public_bytes(serialization.Encoding.PEM)).gaps() == []
    for key in KEYS.values():
        values = traced(key, b"nothing here\n" + noise(5000) + noise(40).hex().encode())
        assert (values.signatures, values.gaps()) == ({}, [])


@pytest.mark.parametrize("kind", ["rsa", "p256"])
@pytest.mark.parametrize("way", ["1.3", "1.3, asked again", "1.2"])
def test_the_signature_of_a_handshake(kind, way, folder):
    key, context = KEYS[kind], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    chain = certificate(key).public_bytes(serialization.Encoding.PEM)
    (folder / "both.pem").write_bytes(private_bytes(key) + chain)
    context.load_cert_chain(folder / "both.pem")
    if way == "1.2":
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    elif way != "1.3":
        context.set_ecdh_curve("secp384r1")

    def serve():
        with suppress(OSError), context.wrap_socket(listener.accept()[0], server_side=True) as tls:
            tls.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve)).start()
        made = sockets.handshake(listener.getsockname())
        thread.join()
    values = WorkingValues(key, "k")
    values.add([made.signature], expected=True)
    assert (len(values.signatures), values.gaps()) == (1, [])
