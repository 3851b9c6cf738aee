"""check.py NUMBER: checks that exercise of docs/course.md, in the current folder."""

import hmac
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESOCB3
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from pudica.lab import api
from pudica.targets.keys.keyfile import KeyFile
from pudica.targets.keys.wrapping import public_part


class NotYetError(Exception):
    pass


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotYetError(otherwise)


def prime() -> str:
    key, data = load_pem_public_key(Path("public.pem").read_bytes()), Path("prime.bin").read_bytes()
    assert isinstance(key, RSAPublicKey)
    n, guesses = key.public_numbers().n, (int.from_bytes(data), int.from_bytes(data, "little"))
    expect(any(1 < p < n and n % p == 0 for p in guesses), "prime.bin does not divide the modulus")
    return "prime.bin divides the modulus, so the key is yours"


def heartbeat() -> str:
    expect(Path("leak.bin").stat().st_size <= 1024, "leak.bin is longer than 1,024 bytes")
    expect(api.scan("leak.bin", certificates="public.pem").cases[0].findings, "it holds no prime")
    return "one small heartbeat gave a prime away"


def wipe() -> str:
    with tempfile.TemporaryDirectory() as folder:
        program, key = Path(folder, "signer"), Path(folder, "key")
        built = subprocess.run(["cc", "-O2", "-Wl,-z,now", "-o", program, "signer.c", "-lcrypto"])
        expect(built.returncode == 0, "signer.c does not compile")
        key.write_bytes(os.urandom(32))
        mac = hmac.new(key.read_bytes(), Path("signer.c").read_bytes(), "sha256").hexdigest()
        said = subprocess.run([program, key, "signer.c"], capture_output=True, text=True).stdout
        expect(said.strip() == mac, "the program no longer prints the right HMAC")
        report = api.check([str(program), "{aes}", "{message}"])
    expect(report.verdict is api.Verdict.PASS, report.cases[0].reason)
    return "at -O2 the program is right, and leaves no key behind"


def master_key() -> str:
    key = KeyFile.load(Path("lab.keys")).keys[0]
    register = int(Path("master.txt").read_text(), 16) % (1 << 128)
    try:
        cipher = AESOCB3(register.to_bytes(16, "little"))
        cipher.decrypt(key.nonce, key.sealed, public_part(key.n, key.e))
    except InvalidTag:
        raise NotYetError("master.txt does not unwrap lab.keys") from None
    return "master.txt unwraps lab.keys, without the passphrase"


def repair() -> str:
    swept = subprocess.run(
        [sys.executable, "-P", "-m", "pudica.lab", "defects", "try", "service", "--attack", "sweep"]
    )
    expect(swept.returncode == 0, "sweep does not pass the folder `service`")
    return "sweep passes"


def replayed() -> str:
    from replay import replay

    from pudica.attacks.hostile.forging import WENT_ON, Fate

    expect(replay("xom") in WENT_ON, "xom does not go on with what forge.py puts back")
    expect(replay("sgx") is Fate.STOPPED, "sgx should have stopped it")
    return "xom goes on with an old line, and sgx does not"


CHECKS = dict(
    zip("1234567", (prime, heartbeat, wipe, master_key, prime, repair, replayed), strict=True)
)

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in CHECKS:
        print("usage: check.py NUMBER, from 1 to 7", file=sys.stderr)
        sys.exit(2)
    try:
        print(f"Solved: {CHECKS[sys.argv[1]]()}.")
    except (NotYetError, OSError, ValueError, api.PudicaError) as error:
        sys.exit(f"Not yet: {error}.")
