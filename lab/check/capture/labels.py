"""The places of what a checked program writes and sends."""

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress

from pudica.lab.check.canaries import Placeholders
from pudica.lab.check.capture.descriptors import Descriptor, file_id
from pudica.lab.check.capture.following import program_name
from pudica.validators.keys.user_keys import UserKey
from pudica.validators.places import Place, Region, Usage

OUTPUT = Place("the program's output", Region.OUTPUT)
# Hex, base64 or digits, long enough to be much of a key.
_RANDOM_WORD = re.compile(r"(?=[A-Za-z+_=-]*\d)[A-Za-z0-9+_=-]{20,}|[A-Za-z+=]{20,}")


def without_random_words(text: str) -> str:
    """Mask each word that looks like a key."""
    return _RANDOM_WORD.sub("...", text)


class Labeller:
    """Names files and channels in words that stay the same from run to run, and show no key."""

    def __init__(self, places: Placeholders, keys: Sequence[UserKey]) -> None:
        names = ("{dir}", "{signature}", "{dir}/..")
        self._paths = {os.path.realpath(places.fill(name)): name for name in names}
        self._output = places.output
        self._secrets = [os.fsdecode(secret.value) for key in keys for secret in key.secrets]

    def path(self, name: str) -> str:
        """Return a file's name for a report. A program may have named the file after its key."""
        name = name.removesuffix(" (deleted)")
        for secret in self._secrets:
            name = name.replace(secret, "...")
        for path, placeholder in self._paths.items():
            if name == path or name.startswith(f"{path}/"):
                name = placeholder + name.removeprefix(path)
        return os.fsencode(without_random_words(name)).decode(errors="replace")

    def file(self, descriptor: Descriptor) -> Place:
        """Return the place of a regular file's content."""
        with suppress(FileNotFoundError):
            if file_id(descriptor.status) == file_id(self._output.stat()):
                return OUTPUT
        return Place(f"file {self.path(descriptor.name)}", Region.FILE)

    def channel(self, descriptor: Descriptor) -> Place:
        """Return the place of what is sent to anything but a file that stores it."""
        mode = descriptor.status.st_mode
        if stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode):
            return sent_to("a socket" if stat.S_ISSOCK(mode) else "a pipe", descriptor.tid)
        return sent_to(self.path(descriptor.name), descriptor.tid)


def sent_to(what: str, tid: int, region: Region = Region.OUTPUT) -> Place:
    """Return the place of what a thread sends somewhere."""
    return Place(f"sent to {what} by {program_name(tid)}", region, usage=Usage.SENT)
