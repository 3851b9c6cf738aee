"""What `pudica cc` costs the RSA example, against the same source under clang, for RSA-2048.

Without RTM, the build without transactions is timed: that is the cost of sealing and wiping alone.
"""

import subprocess
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from pudica.targets.cc_rsa import library_arguments
from pudica.targets.compiler import toolchain
from pudica.targets.compiler.driver import Options, compile_and_link
from pudica.targets.host.machine import this_machine

ROUNDS, SPLITS = 7, (1, 16, 128, 256)


def main() -> None:
    faults = () if this_machine().rtm else ("PUDICA_LAB_NO_TSX",)
    here = toolchain.source_folder()
    sources = [f"-I{here}/examples", str(Path(__file__).with_suffix(".c")), *library_arguments()]
    with tempfile.TemporaryDirectory() as name:
        key, plain, protected = (Path(name, each) for each in ("key", "plain", "protected"))
        private = rsa.generate_private_key(65537, 2048)
        key.write_bytes(private.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()))
        subprocess.run(["clang", f"-I{here}/include", *sources, "-o", plain], check=True)
        if not compile_and_link([*sources, "-o", str(protected)], Options(8, True, faults), print):
            raise SystemExit(2)
        print(f"splits  clang ops/s  pudica cc{' (no TSX)' * bool(faults)} ops/s  ratio")
        for splits in SPLITS:
            rounds = [
                [float(subprocess.check_output([p, key, str(splits)])) for p in (plain, protected)]
                for _ in range(ROUNDS)
            ]
            before, after = (1 / min(times) for times in zip(*rounds, strict=True))
            print(f"{splits:6}  {before:11.0f}  {after:24.0f}  {after / before:5.2f}")


if __name__ == "__main__":
    main()
