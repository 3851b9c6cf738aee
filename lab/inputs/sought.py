"""From the options that `check` and `scan` share to the keys that they search for."""

from functools import partial
from pathlib import Path

from pudica.lab.inputs.options import SearchOptions
from pudica.lab.inputs.passphrases import key_password
from pudica.validators.keys.user_keys import UserKey, load_user_key


def load_sought(options: SearchOptions) -> dict[Path, UserKey]:
    """Read the files of `--key` and `--derived`."""
    password = partial(key_password, options.password_file)
    paths = dict.fromkeys([*options.keys, *options.derived])
    return {path: load_user_key(path, password, options.fields) for path in paths}
