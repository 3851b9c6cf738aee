"""Walks a document's tree, and yields its values with the names that they go by."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from pudica.validators.keys.config.commands import command_passwords
from pudica.validators.keys.config.field import (
    MAX_DEPTH,
    MAX_TEXT,
    MAX_VALUES,
    ConfigField,
    Node,
    Pairs,
    Secrecy,
    TooComplexError,
)
from pudica.validators.keys.config.names import holds_several, is_setting, may_be_secret, secrecy_of
from pudica.validators.keys.config.parsers import TOO_DEEP, TOO_MANY
from pudica.validators.keys.formats.bip39 import find_phrases

FieldPath = tuple[str, ...]

_PAIR_PREFIXES = ("parameter", "option", "param-", "env-entry-", "config-property-", "property")
_NAME_MEMBERS = ("name", "key", "parameterkey", *(f"{each}name" for each in _PAIR_PREFIXES))
_VALUE_MEMBERS = ("value", "", "val", "defaultvalue", *(f"{each}value" for each in _PAIR_PREFIXES))
# RFC 7517, RFC 7518 and WebCrypto; pub and priv are ML-DSA's.
_JWK_MEMBER = re.compile(r"kty|use|key_ops|alg|kid|x5.*|crv|ext|oth|d[pq]|qi|[nedpqxyk]|pub|priv")
_SHORT_FLAG = re.compile(r"-[A-Za-z]")
_FLAG = re.compile(r"--?([A-Za-z][\w.-]*)")
_LEAST_BYTES = 16


class FieldWalker:
    """Walks the documents of one file. It counts what it sees, as aliases can multiply a tree."""

    def __init__(self) -> None:
        self._values = self._size = 0

    def count(self, text: str) -> None:
        """Count one more value, and refuse to go past the limits."""
        self._values, self._size = self._values + 1, self._size + len(text)
        if self._values > MAX_VALUES:
            raise TooComplexError(TOO_MANY)
        if self._size > MAX_TEXT:
            raise TooComplexError(f"expands to more than {MAX_TEXT >> 20} MiB")

    def walk(self, node: Node, path: FieldPath = ()) -> Iterator[ConfigField]:
        """Yield every value under a node."""
        self.count(node if isinstance(node, str) else "")
        if len(path) > MAX_DEPTH:
            raise TooComplexError(TOO_DEEP)
        if isinstance(node, str):
            # A document that is only a text, or a list of texts, has no names to go by.
            bare = Secrecy.LIKELY if path else Secrecy.GIVEN
            yield ConfigField(path, node, bare if all(map(str.isdigit, path)) else secrecy_of(path))
        elif isinstance(node, Pairs):
            yield from self._mapping(node, path)
        elif joined := _as_one_value(node):
            yield from self.walk(joined, path)
        else:
            words = [item for item in node if isinstance(item, str)]
            if any(map(_SHORT_FLAG.match, words)):
                yield from command_passwords(ConfigField(path, shlex.join(words), Secrecy.UNKNOWN))
            for number, item in enumerate(node):
                # As in the arguments ["--password", "x"].
                before = node[number - 1] if number else ""
                flag = _FLAG.fullmatch(before) if isinstance(before, str) else None
                is_its_value = isinstance(item, str) and not item.startswith("--")
                yield from self.walk(
                    item, (*path, flag[1] if flag and is_its_value else str(number))
                )

    def _mapping(self, node: Pairs, path: FieldPath) -> Iterator[ConfigField]:
        texts = {name.lower(): value for name, value in node.items if isinstance(value, str)}
        if "kty" in texts:
            yield ConfigField(path, "", Secrecy.SECRET, jwk=texts)
            others = [item for item in node.items if not _JWK_MEMBER.fullmatch(item[0].lower())]
            yield from self._mapping(replace(node, items=others), path)
            return
        label = next((member for member in _NAME_MEMBERS if texts.get(member)), None)
        has_value = any(name.lower() in _VALUE_MEMBERS for name, _ in node.items)
        for name, value in node.items:
            self.count(name)
            if label and has_value and name.lower() in _VALUE_MEMBERS:
                yield from self._named_value(texts[label], value, path, name)
            elif label and has_value and name.lower() == label and not may_be_secret(texts[label]):
                continue
            elif texts.get("kind", "").lower() == "secret" and name.lower() in (
                "data",
                "stringdata",
            ):
                for each in self.walk(value, (*path, name)):
                    yield _in_kubernetes_secret(each, name.lower() == "data")
            elif name == "<<":  # YAML's merge
                yield from self.walk(value, path)
            else:
                yield from self.walk(value, (*path, name))
                if len(name) >= 8 and may_be_secret(name):
                    yield _name_as_value(name, value, path)

    def _named_value(
        self, label: str, value: Node, path: FieldPath, name: str
    ) -> Iterator[ConfigField]:
        """Yield the value of a pair such as {"name": "DB_PASSWORD", "value": "x"}."""
        # In <password name="admin">x</password>, it is the element that tells.
        is_secret = secrecy_of((*path, name)) is Secrecy.SECRET
        outer = path[:-1] if path and path[-1].isdigit() else path
        for each in self.walk(value, (*outer, label)):
            yield replace(each, secrecy=Secrecy.SECRET) if is_secret else each


def _name_as_value(name: str, value: Node, path: FieldPath) -> ConfigField:
    """Return the field for a name that may itself be a secret, as in a table of tokens."""
    if any(map(holds_several, path[-1:])) and isinstance(value, str):
        return ConfigField((*path, name), name, Secrecy.LIKELY)
    is_alone = value in ("", "=") or any(map(holds_several, path[-1:]))
    return ConfigField((*path, name), name, Secrecy.UNKNOWN if is_alone else Secrecy.PUBLIC)


def _in_kubernetes_secret(field: ConfigField, is_base64: bool) -> ConfigField:
    is_open = field.secrecy is Secrecy.UNKNOWN and not is_setting(field.path[-1])
    secrecy = Secrecy.LIKELY if is_open else field.secrecy
    return replace(field, secrecy=secrecy, is_base64=is_base64)


def _as_one_value(items: list[Node]) -> str | None:
    """Return the text of a list that is one secret: a key's bytes, PEM lines, a phrase's words."""
    texts = [item for item in items if isinstance(item, str)]
    if len(texts) != len(items) or len(texts) < 3:
        return None
    if texts[0].startswith("-----BEGIN") and "-----END" not in texts[0]:
        return "\n".join(texts)
    is_bytes = all(
        re.fullmatch(r"-?[0-9]{1,3}", text) and -128 <= int(text) < 256 for text in texts
    )
    if is_bytes and len(texts) >= _LEAST_BYTES:
        return ", ".join(f"0x{int(text) % 256:02x}" for text in texts)
    is_words = not any(" " in text for text in texts)
    return " ".join(texts) if is_words and find_phrases(" ".join(texts)) else None
