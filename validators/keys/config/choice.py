"""Chooses the fields of a document to search for, with `--field` or without, and names them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pudica.validators.errors import InputError
from pudica.validators.keys.config.field import ConfigField, Secrecy
from pudica.validators.keys.config.names import is_setting, secrecy_of, shown_name
from pudica.validators.keys.config.values import TOO_SHORT, material_of
from pudica.validators.keys.formats import bip39
from pudica.validators.keys.material import KeyMaterial, PasswordSource, no_password
from pudica.validators.keys.secret import Kind
from pudica.validators.keys.weights import MIN_SECRET_SIZE

MAX_FIELDS = 2500
NOT_CHOSEN = "not named by --field"
_MAX_PASSPHRASES = 8

Taken = list[tuple[ConfigField, KeyMaterial]]


@dataclass
class FieldChoice:
    """What was taken from a document."""

    material: KeyMaterial = field(default_factory=KeyMaterial)
    names: list[str] = field(default_factory=list)  # of the fields taken, safe to print
    matched: set[str] = field(default_factory=set, repr=False)  # the wanted names that it has


def choose(
    fields: list[ConfigField], wanted: Sequence[str], name: str, password: PasswordSource
) -> FieldChoice:
    """Return the secrets among the fields of the file `name`.

    A wanted field that is a secret anyway selects, so the others are left out. Any other is added.
    """
    matches = {each: [f for f in fields if _matches(each, f.path)] for each in wanted}
    named: Taken = []
    selects = False
    for group in filter(None, matches.values()):
        taken = _take(group, name, password)
        if any(material.has_secrets for _, material in taken):
            selects = True
        else:
            taken = _take(_forced(group), name, password)
        if not any(material.has_secrets for _, material in taken):
            raise InputError(
                f"a field of {name} that --field names is public, empty or too short to search "
                f"for: it needs {MIN_SECRET_SIZE} varied bytes in a row"
            )
        named += taken
    seen = {id(each) for group in matches.values() for each in group}
    rest = [each for each in fields if id(each) not in seen]
    if selects:
        others = [(each, KeyMaterial(gaps=[NOT_CHOSEN])) for each in rest if _is_taken(each)]
    else:
        others = _without_common(_take(rest, name, password), fields)
    choice = _named(named + others)
    choice.matched = {each for each, group in matches.items() if group}
    return choice


def _matches(wanted: str, path: Sequence[str]) -> bool:
    """Whether the name is a stretch of the dotted path, with or without positions in lists."""
    wanted = re.sub(r"\[(\d+)\]", r".\1", wanted.lower()).strip(". ")
    spellings = (filter(None, path), (part for part in path if part and not part.isdigit()))
    return bool(wanted) and any(f".{wanted}." in f".{'.'.join(p)}.".lower() for p in spellings)


def _forced(group: list[ConfigField]) -> list[ConfigField]:
    """Return the fields as secrets, but not also the parts that one of them was cut into."""
    whole = {each.path for each in group}
    outer = [f for f in group if not any(f.path[:size] in whole for size in range(len(f.path)))]
    decoded = [each for each in outer if not (each.is_opened and each.is_base64)]
    return [replace(each, secrecy=Secrecy.GIVEN, is_opened=False) for each in decoded or outer]


def _take(fields: list[ConfigField], name: str, password: PasswordSource) -> Taken:
    taken: Taken = []
    secrets = 0
    for each in fields:
        material = material_of(each, name, password)
        if material.has_secrets or material.gaps or material.public:
            taken.append((each, material))
        if (secrets := secrets + material.has_secrets) > MAX_FIELDS:
            raise InputError(f"{name} has more than {MAX_FIELDS:,} secrets: choose with --field")
    return taken


def _is_taken(each: ConfigField) -> bool:
    try:
        material = material_of(each, "", no_password)
    except InputError:
        return True  # an encrypted or damaged key
    return material.has_secrets or bool(material.gaps)


def _without_common(taken: Taken, fields: list[ConfigField]) -> Taken:
    """Turn a password such as "postgres" into a gap, where it is also the user's name.

    No program could rid its memory of that word.
    """
    public = {each.text for each in fields if secrecy_of(each.path) is Secrecy.PUBLIC}
    names = {part for each in fields for part in each.path if part != each.text}

    def is_common(each: ConfigField) -> bool:
        if each.secrecy is Secrecy.GIVEN or not re.fullmatch(r"[a-z_-]{1,24}", each.text):
            return False
        # Compose lists the names of a service's secrets.
        is_listed = each.path[-2:-1] == ("secrets",) and each.text in names
        return each.text in public or each.text == "".join(each.path[-1:]).lower() or is_listed

    return [(f, KeyMaterial(gaps=[TOO_SHORT]) if is_common(f) else found) for f, found in taken]


def _add_wallet_seeds(taken: Taken) -> None:
    """Add the seeds that a recovery phrase gives with the passphrases beside it."""
    wallets = [(f, found) for f, found in taken if any("BIP39" in s.part for s in found.secrets)]
    passphrases = [
        each.text
        for each, _ in taken
        if (each.line or re.search("pass", "".join(each.path[-1:]), re.I))
        and not is_setting("".join(each.path[-1:]))
    ]
    for each, material in wallets[:_MAX_PASSPHRASES]:
        for phrase in bip39.find_phrases(each.text):
            material.secrets += bip39.seed_secrets(phrase, passphrases[:_MAX_PASSPHRASES], "{}")


def _named(taken: Taken) -> FieldChoice:
    _add_wallet_seeds(taken)
    found = (secret for _, material in taken for secret in material.secrets)
    values = {secret.value.decode() for secret in found if secret.kind is Kind.TEXT}
    values = {value for value in values if len(value) <= 64}
    choice = FieldChoice()
    for each, material in taken:
        name = shown_name(each.path, values) if not all(map(str.isdigit, each.path)) else ""
        title = f"the field {name}" if name else "the secret"
        title += f" on line {each.line}" if each.line and not name else ""
        secrets = [replace(s, part=s.part.replace("{}", title)) for s in material.secrets]
        # A key's gap names what it is about. Any other says what is wrong with the field.
        is_named = material.has_secrets and TOO_SHORT not in material.gaps
        gaps = [
            gap.replace("{}", title) if is_named else f"{title}, which is {gap}"
            for gap in material.gaps
        ]
        choice.material.extend(replace(material, secrets=secrets, gaps=gaps))
        if name and material.has_secrets:
            choice.names.append(name)
    choice.names = list(dict.fromkeys(choice.names))
    return choice
