"""The provider, over the kernel module's ioctl."""

import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

from pudica.targets.guest.initramfs import with_libraries
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.keys.provider import install_provider, key_reference
from pudica.targets.mimosa import NOTSX
from support.guests import guest_of
from support.keys import seeded_key
from support.providers import provider_user

pytestmark = pytest.mark.needs("aesni")


@pytest.fixture(scope="module")
def keys():
    return LabKeys.of({"k": seeded_key(2048), "small": seeded_key(1024)})


def test_the_ioctl(keys, folder, build_folder):
    install_provider(folder, print)
    programs = {"/bin/openssl": Path(shutil.which("openssl")), "/pudica.so": folder / "pudica.so"}
    files = with_libraries(programs | {"/bin/user": provider_user(build_folder)})
    settings = (folder / "openssl.cnf").read_text().partition("[default]")[2]
    files["/openssl.cnf"] = settings.replace(str(folder), "").encode()
    for key in keys.file.keys:
        files[f"/{key.id}.ref"] = key_reference(key, Path("/dev/mimosa"))
        files[f"/{key.id}.pub"] = key.public_bytes(der=False)
    private, oaep = (
        keys.private["k"],
        padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None),
    )
    files["/sealed"] = private.public_key().encrypt(b"plain", oaep)
    expected = private.sign(files["/sealed"], padding.PKCS1v15(), hashes.SHA256()).hex()

    with guest_of(NOTSX, keys, folder, files) as service:

        def run(command):
            return service.guest.run(f"OPENSSL_CONF=/openssl.cnf {command} 2>&1; echo status $?")

        sign = "openssl dgst -hex -sign /k.ref /sealed"
        assert expected in run(sign)
        decrypt = "openssl pkeyutl -decrypt -inkey /k.ref -in /sealed"
        assert run(f"{decrypt} -pkeyopt rsa_padding_mode:oaep").strip() == "plainstatus 0"
        for mode in ("fork", "premaster"):
            assert run(f"user {mode} /small.ref /small.pub").strip() == "status 0"
        service.guest.run("rmmod mimosa")
        assert "/dev/mimosa: No such file" in run(sign)
        service.guest.run("insmod /mimosa.ko")
        assert "it is locked" in run(sign)
        assert service.unlock(keys.passphrase) == (0, "")
        assert expected in run(sign)
