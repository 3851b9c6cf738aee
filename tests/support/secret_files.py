"""Shorthands for reading a user's secret file, and for searching memory with it."""

import base64

from pudica.validators.keys.user_keys import load_user_key
from pudica.validators.search.scanner import Scanner
from support.scans import noise, scan_bytes


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data


def b64(data):
    return base64.b64encode(as_bytes(data)).decode()


def read(folder, name, data, *fields, password=b"secret"):
    (folder / name).write_bytes(as_bytes(data))
    return load_user_key(folder / name, lambda _: password, fields)


def held(key, *memories):
    """For each of the memories, whether the key's secrets are found in it."""
    scanner = Scanner(key.secrets)
    dumps = (noise(101, 77) + b"\0" + as_bytes(memory) + bytes(64) for memory in memories)
    return [scan_bytes(dump, scanner).count > 0 for dump in dumps]
