"""What native/unlock needs of a key file. None of it is secret."""

import struct

from pudica.targets.keys.keyfile import KeyFile, keyring_records


def unlock_bundle(file: KeyFile) -> bytes:
    """Return the file's KDF settings, verifier, MAC, signed text and wrapped keys, packed."""
    signed, keys = file.signed_text(), keyring_records(file)
    sizes = (file.cost, len(signed), len(keys))
    return struct.pack("<III16s16s32s", *sizes, file.salt, file.verifier, file.mac) + signed + keys
