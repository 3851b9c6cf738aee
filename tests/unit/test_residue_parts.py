"""The long run's watch on all output, its keys, and its search for numbers that give a key away."""

import random
import subprocess
import sys

import pytest

from pudica.targets.keys.keysource import UNUSUAL, KeySource
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.keys.wrapping import wrap_key
from pudica.targets.tracing.outflow import REPLIES, Outflow
from pudica.targets.tracing.supervisor import Command, Supervisor
from pudica.validators.errors import InputError
from pudica.validators.search.remainders import Remainders
from support.keys import key_from_primes, private_bytes, seeded_key

KEY = seeded_key(1024).private_numbers()
P, Q, N, R = KEY.p, KEY.q, KEY.public_numbers.n, 1 << 512
RESULT = random.Random(1).randrange(N)
INPUT = pow(RESULT, 65537, N)
NOISE = random.Random(2).randbytes(301)


def found_in(data, step=1):
    search = Remainders(KEY, "lab")
    search.add_operation(INPUT, RESULT)
    return list(search.search(data, step))


GIVEAWAYS = {
    "a result modulo p": RESULT % P,
    "a result in Montgomery form modulo q": RESULT * R % Q,
    "an input modulo q": INPUT % Q,
    "a result modulo q": (RESULT + 12345 * Q) % N,  # a faulty signature
    "a multiple of p": P * (Q - 2),
    "a constant modulo p": R * R % P,
    "p+q": (P + Q) % R,
    "(p-1)(q-1)": (P - 1) * (Q - 1),
}


def as_bytes(number, order):
    return number.to_bytes(64 if number < R else 128, order)


def as_printed_limbs(number):
    limbs = memoryview(as_bytes(number, "little")).cast("Q")
    return " ".join(f"{limb:016x}" for limb in limbs).encode()


FORMS = {
    "little-endian": lambda number: as_bytes(number, "little"),
    "big-endian": lambda number: as_bytes(number, "big"),
    "hex": lambda number: b"value " + as_bytes(number, "big").hex().encode() + b"\n",
    "hex with colons": lambda number: b"\n" + as_bytes(number, "little").hex(":").encode() + b"\n",
    "printed limbs": lambda number: b"\n" + as_printed_limbs(number) + b"\n",
    "decimal": lambda number: b"=%d;" % number,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("what", GIVEAWAYS)
def test_a_number_that_gives_the_key_away_is_found(what, form):
    found = found_in(NOISE + FORMS[form](GIVEAWAYS[what]) + NOISE)
    assert any(finding.part.startswith(what) for finding in found)


@pytest.mark.parametrize("form", FORMS)
def test_public_numbers_and_noise_are_not(form):
    public = (N, N - 1, RESULT, INPUT, RESULT * R % N, 1, 0, R % N)
    assert found_in(b"".join(NOISE + FORMS[form](number) for number in public)) == []


WAYS_OUT = """
import os, socket
os.write(2, b"<write>")
os.writev(1, [b"<wri", b"tev>"])
with open("kept", "w") as file:
    os.pwrite(file.fileno(), b"<pwrite>", 0)
one, other = socket.socketpair()
one.sendmsg([b"<sendmsg>"])
one.send(b"<a reply>")
server, client = (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(2))
server.bind("log")
client.sendto(b"<sendto>", "log")
client.connect("log")
client.send(b"<syslog>")
os.mkdir("<a name>")
"""


@pytest.mark.needs("ptrace")
def test_every_way_out_is_kept(folder):
    outflow = Outflow()
    with open(folder / "out", "w") as out:
        descriptors = {1: out.fileno(), 2: out.fileno()}
        argv = [sys.executable, "-ISc", WAYS_OUT]
        with Supervisor(
            Command(argv, {}, folder, descriptors, watch_output=True), [outflow]
        ) as run:
            assert run.finished.wait(60) and (run.exit_code, run.error) == (0, None)
    assert outflow.streams.pop(REPLIES) == b"<a reply>"
    assert (outflow.streams["stderr"], outflow.streams["stdout"]) == (b"<write>", b"<writev>")
    everything = b"".join(outflow.streams.values())
    for word in (b"<pwrite>", b"<sendmsg>", b"<sendto>", b"<syslog>", b"<a name>"):
        assert word in everything
    assert (outflow.files, outflow.unseen) == ({folder / "kept"}, set())


def test_a_seed_fixes_the_keys_and_without_one_they_are_fresh():
    def secrets(source):
        return [secret.value for secret in LabKeys.generate(1024, source).secrets()]

    assert secrets(KeySource(seed=1)) == secrets(KeySource(seed=1)) != secrets(KeySource(seed=2))
    assert not set(secrets(KeySource())) & set(secrets(KeySource()))


def test_the_varied_keys_are_valid_and_have_every_shape():
    keys = LabKeys.varied(1024, KeySource(seed=1)).private
    assert list(keys) == ["lab", *UNUSUAL]
    for key in keys.values():
        pem = private_bytes(key)
        subprocess.run(["openssl", "pkey", "-check", "-noout"], input=pem, check=True)
    numbers = [key.private_numbers() for key in keys.values()]
    assert {key.key_size for key in keys.values()} == {1024, 2048}
    assert {3, 65537} < {each.public_numbers.e for each in numbers}
    ratios = [each.p * 100 // each.q for each in numbers]
    assert min(ratios) < 52 and max(ratios) > 195


def test_primes_of_unequal_length_never_reach_a_service():
    source = KeySource(seed=1)
    p, q = (source.rsa("unequal", bits).private_numbers().p for bits in (1040, 1008))
    key = key_from_primes(p, q)
    assert key.key_size == 1024
    with pytest.raises(InputError, match="two primes of 512 bits each"):
        wrap_key("k", key.private_numbers(), bytes(16))
