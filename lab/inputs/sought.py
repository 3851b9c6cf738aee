"""From the options that `check` and `scan` share to the keys that they search for."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from pudica.lab.inputs.options import SearchOptions
from pudica.lab.inputs.passphrases import key_password
from pudica.validators.errors import InputError
from pudica.validators.keys.user_keys import UserKey, load_user_key


def load_sought(options: SearchOptions) -> dict[Path, UserKey]:
    """Read the files of `--key` and `--derived`."""
    password = partial(key_password, options.password_file)
    paths = dict.fromkeys([*options.keys, *options.derived])
    keys = {path: load_user_key(path, password, options.fields) for path in paths}
    _refuse_unmatched(options.fields, keys.values())
    return keys


def _refuse_unmatched(fields: Sequence[str], keys: Collection[UserKey]) -> None:
    """Refuse a `--field` that no file has. It goes by its number, as it may be a pasted value."""
    for number, name in enumerate(fields, 1):
        if not any(name in key.matched for key in keys):
            which = f"--field number {number}" if fields[1:] else "--field"
            taken = [each for key in keys for each in key.fields][:10]
            hint = f"; the secret fields are {', '.join(taken)}" if taken else ""
            raise InputError(f"{which} matches no field in the files of --key{hint}")
