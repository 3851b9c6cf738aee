"""A service, the provider, and the files that lead OpenSSL to both."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding

from pudica.targets.keys.provider import install_provider, key_reference
from pudica.targets.process.service import ProcessService
from support.keys import certificate, private_bytes
from support.services import service_of
from support.tools import TESTS, compile_c


def provider_user(build_folder, *flags):
    source = TESTS / "programs" / "provider_user.c"
    return compile_c(build_folder / f"provider_user{len(flags)}", *flags, source, "-lcrypto")


@dataclass
class Site:
    """Its folder has ID.ref, ID.key, ID.pub and ID.crt for each key."""

    folder: Path
    service: ProcessService
    environment: dict

    def run(self, *argv, check=True, **options):
        options = {"env": self.environment, "cwd": self.folder, "input": b""} | options
        result = subprocess.run(argv, capture_output=True, timeout=60, **options)
        assert result.returncode == 0 or (result.returncode > 0 and not check), (
            result.stderr.decode()
        )
        return result

    def openssl(self, words, data=b""):
        return self.run("openssl", *words.split(), input=data).stdout

    def refusal(self, words, data=b""):
        result = self.run("openssl", *words.split(), input=data, check=False)
        assert result.returncode
        return (result.stdout + result.stderr).decode(errors="replace")


@contextmanager
def site_of(keys, folder, **setup):
    configuration = install_provider(folder, print)
    with service_of("lab-peapods-notsx", keys, folder, **setup) as service:
        for wrapped in keys.file.keys:
            key = keys.private[wrapped.id]
            files = {"ref": key_reference(wrapped, service.socket), "key": private_bytes(key)}
            files |= {"pub": wrapped.public_bytes(der=False)}
            files |= {"crt": certificate(key).public_bytes(Encoding.PEM)}
            for suffix, data in files.items():
                (folder / f"{wrapped.id}.{suffix}").write_bytes(data)
        yield Site(folder, service, {"PATH": os.environ["PATH"], "OPENSSL_CONF": configuration})
