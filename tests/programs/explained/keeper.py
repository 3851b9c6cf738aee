"""keeper.py KEY: leaves a key in several of Python's objects."""

import os
import sys


def load(path):
    return os.read(os.open(path, os.O_RDONLY), 32)  # writes: read


def pad(key):
    return bytes(1000) + key  # writes: padded


key = load(sys.argv[1])
mutable = bytearray(key)  # writes: bytearray
text = key.hex()  # writes: hex
padded = pad(key)
del padded  # frees: padded
os._exit(0)
