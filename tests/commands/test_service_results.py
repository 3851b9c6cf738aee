"""The service's answers against OpenSSL's, through the cryptography package."""

import random
import subprocess

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

from pudica.targets.base import Setup
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.openssl import TARGETS
from pudica.targets.protocol.client import HASHES, ServiceError, Status
from support.keys import private_bytes, seeded_key
from support.services import protected_service, sanitized_service, service_of

pytestmark = pytest.mark.needs("aesni")

SIZES = (1024, 2048, 3072, 4096)
RECIPES = {f"k{bits}": (bits,) for bits in SIZES}
RECIPES |= {f"p-smaller-{bits}": (bits, 1, 65537, True) for bits in SIZES}
RECIPES |= {"e3-1024": (1024, 2, 3), "e3-2048": (2048, 2, 3), "large-e": (1024, 3, 2**64 - 59)}


@pytest.fixture(scope="module")
def keys():
    return LabKeys.of({key_id: seeded_key(*recipe) for key_id, recipe in RECIPES.items()})


@pytest.fixture(
    scope="module", params=["unsplit", "128-splits", "portable", "sanitized", "openssl"]
)
def client(request, keys, build_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    start = {
        "unsplit": lambda: service_of("lab-peapods-notsx", keys, folder, splits=1),
        "128-splits": lambda: service_of("lab-peapods-notsx", keys, folder, splits=128),
        "portable": lambda: service_of(
            "lab-peapods-notsx", keys, folder, flags=["--back-end=portable"]
        ),
        "sanitized": lambda: service_of(sanitized_service(build_folder), keys, folder),
        "openssl": lambda: TARGETS[0].start(Setup(keys, this_machine(), folder)),
    }
    with start[request.param]() as service, service.connect() as connection:
        yield connection


def algorithm(name):
    return getattr(hashes, name.upper())()


def status_of(function, *arguments, **options):
    with pytest.raises(ServiceError) as caught:
        function(*arguments, **options)
    return caught.value.status


def encrypt_raw(key, block):
    public = key.public_key().public_numbers()
    return pow(int.from_bytes(block), public.e, public.n).to_bytes(key.key_size // 8)


def test_lists_and_returns_public_keys(client, keys):
    assert client.key_ids() == list(RECIPES)
    for key_id, key in keys.private.items():
        assert client.public_key(key_id) == key.public_key()


@pytest.mark.parametrize("key_id", RECIPES)
def test_raw_operation_and_its_edges(client, keys, key_id):
    key, randomness = keys.private[key_id], random.Random(key_id)
    numbers, size = key.private_numbers(), key.key_size // 8
    n, e, p, q = numbers.public_numbers.n, numbers.public_numbers.e, numbers.p, numbers.q
    edges = [0, 1, 2, n - 1, n - 2, p, q, p - 1, q + 1, p * (q - 1), 1 << key.key_size // 2]
    for value in edges + [randomness.randrange(n) for _ in range(10)]:
        result = int.from_bytes(client.private_operation(key_id, value.to_bytes(size)))
        assert result < n
        assert pow(result, e, n) == value
    for block in (n.to_bytes(size), (n + 1).to_bytes(size), b"\xff" * size, bytes(size - 1), b""):
        assert status_of(client.private_operation, key_id, block) == Status.BAD_INPUT


@pytest.mark.parametrize("key_id", RECIPES)
def test_signatures(client, keys, key_id):
    key, message = keys.private[key_id], key_id.encode()
    for name in HASHES:
        expected = key.sign(message, padding.PKCS1v15(), algorithm(name))
        assert client.sign(key_id, message, hash=name) == expected
        longest = key.key_size // 8 - algorithm(name).digest_size - 2
        for salt in (0, 20, longest):
            options = {"padding": "pss", "hash": name, "mask_hash": "sha1", "salt_size": salt}
            scheme = padding.PSS(padding.MGF1(hashes.SHA1()), salt)
            signature = client.sign(key_id, message, **options)
            key.public_key().verify(signature, message, scheme, algorithm(name))
        options["salt_size"] += 1
        assert status_of(client.sign, key_id, message, **options) == Status.BAD_INPUT
    assert client.sign(key_id, message, padding="pss") != client.sign(
        key_id, message, padding="pss"
    )
    assert status_of(client.sign, key_id, b"short", prehashed=True) == Status.BAD_INPUT


@pytest.mark.parametrize("key_id", RECIPES)
def test_oaep(client, keys, key_id):
    key, randomness = keys.private[key_id], random.Random(key_id)
    for name in HASHES:
        longest = key.key_size // 8 - 2 * algorithm(name).digest_size - 2
        if longest < 0:
            block = bytes(key.key_size // 8)
            assert status_of(client.decrypt, key_id, block, hash=name) == Status.BAD_INPUT
            continue
        for message, label in ((b"", b""), (b"\0\1\0", b"x"), (randomness.randbytes(longest), b"")):
            scheme = padding.OAEP(padding.MGF1(hashes.SHA256()), algorithm(name), label or None)
            ciphertext = key.public_key().encrypt(message, scheme)
            options = {"hash": name, "mask_hash": "sha256"}
            assert client.decrypt(key_id, ciphertext, label=label, **options) == message
            status = status_of(client.decrypt, key_id, ciphertext, label=b"other", **options)
            assert status == Status.DECRYPT_FAILED


def test_every_oaep_failure_looks_the_same(client, keys):
    key = keys.private["k1024"]
    scheme = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)
    padded = client.private_operation("k1024", key.public_key().encrypt(b"message", scheme))
    for at in range(len(padded)):
        damaged = encrypt_raw(key, padded[:at] + bytes([padded[at] ^ 1]) + padded[at + 1 :])
        assert status_of(client.decrypt, "k1024", damaged) == Status.DECRYPT_FAILED


@pytest.mark.parametrize("key_id", RECIPES)
def test_pkcs1_decryption_rejects_implicitly_as_openssl_does(client, keys, key_id):
    key, randomness = keys.private[key_id], random.Random(key_id)
    size = key.key_size // 8
    valid = {
        b"\0\2" + b"x" * (size - 3 - len(m)) + b"\0" + m: m
        for m in (b"", b"\0a\0", b"m" * (size - 11))
    }
    invalid = [
        b"\0\2" + b"x" * 7 + bytes(size - 9),
        b"\0\2" + b"x" * (size - 2),
        b"\0\1" + b"x" * (size - 4) + b"\0m",
        b"\1\2" + b"x" * (size - 4) + b"\0m",
        bytes(size),
        *(b"\0" + randomness.randbytes(size - 1) for _ in range(8)),
    ]
    for block in [*valid, *invalid]:
        ciphertext = encrypt_raw(key, block)
        answer = client.decrypt(key_id, ciphertext, padding="pkcs1")
        assert answer == key.decrypt(ciphertext, padding.PKCS1v15())
        assert answer == valid.get(block, answer)


@pytest.mark.parametrize("bits", SIZES)
def test_the_deployed_binary_equals_the_openssl_command(bits, folder):
    key = seeded_key(bits)
    (folder / "key").write_bytes(private_bytes(key))
    block = b"\0" + random.Random(bits).randbytes(bits // 8 - 1)
    command = ["openssl", "pkeyutl", "-decrypt", "-inkey", folder / "key"]
    expected = subprocess.check_output([*command, "-pkeyopt", "rsa_padding_mode:none"], input=block)
    with protected_service(LabKeys.of({"k": key}), folder) as service, service.connect() as client:
        assert client.private_operation("k", block) == expected
        assert client.statistics().commits == 1 + 8  # the check at start-up, and the splits
