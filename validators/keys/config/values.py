"""Decides what to search for in one field, by its name's secrecy and the look of its value."""

import re

from pudica.validators.keys.config.field import ConfigField, Secrecy
from pudica.validators.keys.formats.bip39 import find_phrases
from pudica.validators.keys.formats.checksummed import read_checksummed
from pudica.validators.keys.formats.jwk import read_jwk
from pudica.validators.keys.keyfiles import PEM_BEGIN, SSH_PUBLIC, parse_keys
from pudica.validators.keys.material import KeyMaterial, PasswordSource
from pudica.validators.keys.readings import (
    LONGEST_RAW_KEY,
    ONLY_WHOLE,
    container_of,
    decodings,
    keys_in,
    readings,
)
from pudica.validators.keys.secret import Kind
from pudica.validators.keys.tokens import JWT, TOKEN, is_issued, is_wordy, looks_random
from pudica.validators.keys.weights import MIN_SECRET_SIZE, is_searchable

TOO_SHORT = "too short or too common to tell from other data"
LONGEST_GUESS = 4096  # a longer token under an ordinary name is a picture, or the like
_SHORTEST_LATIN1 = 7

_SWITCH = re.compile(r"|true|false|yes|no|on|off|null|none|nil|~|(?:en|dis)abled|required", re.I)
_REFERENCE = re.compile(
    r"\$\{[^}]*\}|\$[A-Z_]+[A-Z0-9]?|\$\(.+\)|\$?\{\{.+\}\}|%\(\w+\)s|%\w+%|<[A-Za-z _-]+>"
    r"|(?:file|env|vault|classpath|arn:aws):\S+"
)
_ENCRYPTED = re.compile(r"ENC[\[(].+[\])]|\{cipher\}.+|\$ANSIBLE_VAULT;.+", re.S)
_PATH = re.compile(
    r"(?:~|\.\.?|[A-Z]:)?(?:[/\\][\w.@ -]+){2,}|[\w./-]+\.(?:pem|key|crt|p12|jks|json)"
)
_HOST = re.compile(r"[\w.+-]{0,64}@?(?:[\w-]{1,63}\.){1,12}[A-Za-z]\w{1,62}(?::\d+)?(?:/[\w./-]*)?")
_QUANTITY = re.compile(r"[\d.:,_ -]{1,19}[a-zA-Z]{0,3}")
_DIGEST = re.compile(r"(?:sha|md)\d+[:-][\w+/=]+|@[0-9a-f]{40}\b", re.I)


def material_of(field: ConfigField, name: str, password: PasswordSource) -> KeyMaterial:
    """Return the keys and secrets in a field of the file `name`. A gap says why there are none.

    The secrets' parts have "{}" where the field's title belongs.
    """
    text = field.text
    if field.jwk:
        return read_jwk(field.jwk, name)
    if field.is_opened or (field.secrecy is not Secrecy.GIVEN and _SWITCH.fullmatch(text)):
        return KeyMaterial()
    if PEM_BEGIN.search(text) or SSH_PUBLIC.match(text):
        return parse_keys(text.encode(errors="replace"), name, password) or KeyMaterial()
    for data in decodings(text) if len(text) > LONGEST_RAW_KEY else ():
        if keys := keys_in(data, name, password):
            return keys
        if len(data) > 40 and (container := container_of(data)):
            return KeyMaterial(gaps=[container] if field.secrecy is not Secrecy.PUBLIC else [])
    if field.secrecy is not Secrecy.GIVEN and _ENCRYPTED.fullmatch(text):
        return KeyMaterial(gaps=["encrypted"])
    if field.secrecy is Secrecy.SECRET and (_REFERENCE.fullmatch(text) or _is_path(text)):
        return KeyMaterial(gaps=["only a reference to a secret that is kept elsewhere"])
    texts = _secret_texts(field)
    if field.secrecy is Secrecy.LIKELY and not texts and len(text) >= MIN_SECRET_SIZE:
        return KeyMaterial(gaps=["more like a host, path or number, unless --field names it"])
    if field.secrecy is Secrecy.UNKNOWN and any(len(each) > LONGEST_GUESS for each in texts):
        return KeyMaterial(gaps=["too long to be taken for a secret, unless --field names it"])
    worth = ONLY_WHOLE if field.has_public_parts else None
    found = [secret for each in texts for secret in readings(each, "{}", worth)]
    secrets = [secret for secret in found if is_searchable(secret.value)]
    is_found = any(secret.kind is Kind.TEXT for secret in secrets)
    if is_found and len(text) < _SHORTEST_LATIN1 and max(text) <= "\xff":
        return KeyMaterial(secrets=secrets, gaps=["the Latin-1 form of {}, which is too short"])
    return KeyMaterial(secrets=secrets, gaps=[TOO_SHORT] if found and not is_found else [])


def _is_path(text: str) -> bool:
    return len(text) < 512 and bool(_PATH.fullmatch(text)) and ("." in text or is_wordy(text))


def _is_place(text: str) -> bool:
    is_host = len(text) < 512 and _HOST.fullmatch(text) and not JWT.match(text)
    # Some tokens have dots too, but no host has a long label of mixed case.
    labels = re.findall(r"[\w-]{20,}", text) if is_host else []
    is_token = any(looks_random(label) and label != label.lower() for label in labels)
    return bool(is_host and not is_token) or _is_path(text)


def _secret_texts(field: ConfigField) -> list[str]:
    text, secrecy = field.text, field.secrecy
    if secrecy in (Secrecy.SECRET, Secrecy.GIVEN):
        # A token may have a remark or other columns beside it.
        has_more = re.search(r"[ \t,;\"]", text) and not field.has_public_parts
        beside = _random_tokens(text) if has_more else []
        return [text, *beside]
    if len(text) < 8 and secrecy is not Secrecy.LIKELY:
        return []
    if is_issued(text) or find_phrases(text):
        return [text]
    if secrecy is Secrecy.PUBLIC:
        return [text] if text.startswith(("nsec1", "xprv")) and read_checksummed(text, "") else []
    if _is_place(text) or _QUANTITY.fullmatch(text) or _REFERENCE.fullmatch(text):
        return []
    if secrecy is Secrecy.LIKELY:
        return [text]
    if text.startswith("0x") and len(set(re.findall(r"0x(\w\w),", text))) >= 12:
        return [text]
    return _random_tokens(
        re.sub(r"\n", "", text) if looks_random(text.partition("\n")[0]) else text
    )


def _random_tokens(text: str) -> list[str]:
    if ssh_key := SSH_PUBLIC.search(text):
        text = text.replace(ssh_key[0], " ")
    signatures = JWT.findall(text)
    rest = _DIGEST.sub(" ", JWT.sub(" ", text))
    return signatures + [token for token in TOKEN.findall(rest) if looks_random(token)]
