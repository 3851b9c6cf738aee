"""What a field's name says about its value, and whether the name may be shown."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from pudica.validators.keys.config.field import Secrecy
from pudica.validators.keys.tokens import looks_random

HIDDEN = "(hidden)"


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# These also end longer words, as in PGPASSWORD, requirepass and apikey.
_STRONG = re.compile(
    r"(?!bypass|compass|multipass)[a-z]*"
    + _any_of(
        "password passwd passwort passphrase passcode pass pwd pw psw pswd secret mnemonic psk "
        "pepper kennwort"
    )
    + "s?|pin"
)
_WEAK = re.compile(
    r"(?!monkey|hotkey|turkey|oauth$)[a-z]*(?:key|token|credential|cred|auth|seed)s?"
    r"|authorization|bearer|private|priv|phrase|salt|pat|sk|k|jwt|hmac|nsec|xprv|wif"
    r"|(?:key|token|auth|seed|pass)(?:data|value|code|material|phrase|string|hex|bytes)"
)
_GLUED = re.compile(r"(?:password|passwd|secret)[a-z]")
# After one of those, they make it a setting about the secret.
_ABOUT = re.compile(
    r"(?:[a-z]*(?:password|passwd|secret|key))?"
    + _any_of(
        "file filename path dir directory folder location url uri endpoint type kind format "
        "encoding algorithm algo alg cipher method mode mechanism scheme provider backend class "
        "serializer deserializer encoder hasher validator length len size bit min max count ttl "
        "timeout lifetime duration interval expiry expire expiration age day policy pattern regex "
        "prefix suffix header param parameter field column attribute label prompt hint message "
        "description title enabled required ref env environment level var "
        "variable command cmd usage store source strategy engine manager scope authentication name"
    )
    + "s?"
)
_IDENTIFIES = re.compile(
    r"(?:[a-z]*name|(?:client|app|key|user|tenant|account|project)?id|"
    + _any_of(
        "uuid guid kid sid identifier alias arn host server domain address addr port email user "
        "login uid owner account database db schema bucket region zone tenant project namespace "
        "issuer audience subject image tag version revision commit sha digest checksum hash md "
        "integrity etag fingerprint thumbprint serial cert certificate crt ca recipient iv nonce "
        "role group realm modulus"
    )
    + ")s?"
)
_PUBLISHED = re.compile(
    r"\b(?:public|pub|publishable|site|authorized) ?keys?\b|\b(?:public|pub|known hosts)$"
    r"|^(?:next|expo|nuxt) public "
)
# Before "key" and the like, they make it a key of a table, or the name of a secret.
_NO_SECRET_KEY = re.compile(
    _any_of(
        "sort partition routing foreign row range cache lookup topology label idempotency group "
        "object index search max min num existing pull use require enable"
    )
)
# Their children name a secret that is kept elsewhere, or are labels.
_REFERS = re.compile(r".*(?:ref|selector|expressions|tolerations|taints|labels|items)", re.I)
_HOLDS_SEVERAL = re.compile(r"[a-z]*(?:passwords|secrets|tokens|keys|credentials)")
_OWNERS = {
    **dict.fromkeys(("db", "database", "server"), Secrecy.LIKELY),
    **dict.fromkeys(("user", "account", "owner", "project", "tenant"), Secrecy.UNKNOWN),
}
_HOLDS_VALUE = re.compile(r"|value|val|default|plain|plaintext|text|data|string|current|previous")


@lru_cache(maxsize=4096)
def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name[-200:])]


@lru_cache(maxsize=4096)
def _by_name(name: str) -> Secrecy:
    if not (words := _words(name)):
        return Secrecy.UNKNOWN
    *before, last = words
    if words[-2:] in (["secret", "id"], ["api", "hash"], ["password", "hash"], ["auth", "string"]):
        return Secrecy.SECRET
    is_strong = any(_STRONG.fullmatch(word) or _GLUED.search(word) for word in words)
    is_weak = any(_WEAK.fullmatch(word) and len(word) > 2 and word != "auth" for word in words)
    is_weak = is_weak or bool(_WEAK.fullmatch("".join(words[-2:])))
    if _PUBLISHED.search(" ".join(words)) and not is_strong and "private" not in words:
        return Secrecy.PUBLIC
    if _STRONG.fullmatch(last) or _WEAK.fullmatch(last):
        if before and _NO_SECRET_KEY.fullmatch(before[-1]):
            is_other = not is_strong or before[-1] in ("existing", "pull")
            return Secrecy.UNKNOWN if is_other else Secrecy.SECRET
        return Secrecy.SECRET
    if _IDENTIFIES.fullmatch(last):
        # PASSWORD_DB is a password, and SECRET_NAME is not.
        if last.endswith(("name", "id", "arn", "version", "fingerprint", "thumbprint")):
            return Secrecy.PUBLIC
        return Secrecy.LIKELY if is_strong else Secrecy.UNKNOWN if is_weak else Secrecy.PUBLIC
    if _ABOUT.fullmatch(last):
        return Secrecy.UNKNOWN
    return Secrecy.LIKELY if is_strong or is_weak else Secrecy.UNKNOWN


def secrecy_of(path: Sequence[str]) -> Secrecy:
    """Return how secret a value is, going by its name and its parent's. Numbers are no names."""
    parent, name = ["", "", *(part for part in path[-6:] if not part.isdigit())][-2:]
    secrecy = _by_name(name)
    if name.lower() == "key" and _REFERS.fullmatch(parent):
        return Secrecy.UNKNOWN
    if secrecy is Secrecy.UNKNOWN and _by_name(parent) is Secrecy.SECRET:
        if _HOLDS_VALUE.fullmatch(name.lower()):
            return Secrecy.SECRET
        # As in password.prod. A `key` or `auth` with children is a section of any settings.
        words = _words(parent)
        is_plain = _STRONG.fullmatch(words[-1]) or "".join(words[-2:]) == "apikey"
        if (is_plain or holds_several(parent)) and not is_setting(name):
            return Secrecy.LIKELY
    # Under `passwords`, `db` and `user` say whose each one is.
    group = "".join(_words(parent)[-1:])
    if secrecy is Secrecy.PUBLIC and group == "passwords":
        return Secrecy.LIKELY
    # Under these they may too, unless they describe one entry of a list.
    is_group = group in ("password", "secrets", "tokens", "keys") and not path[-2].isdigit()
    if secrecy is Secrecy.PUBLIC and is_group:
        return _OWNERS.get(name.lower(), secrecy)
    return secrecy


def holds_several(name: str) -> bool:
    """Whether the name is that of a group of secrets, such as `api_keys`."""
    return any(map(_HOLDS_SEVERAL.fullmatch, _words(name)[-1:]))


def is_setting(name: str) -> bool:
    """Whether the name is that of a setting, such as a type or a path."""
    return any(map(_ABOUT.fullmatch, _words(name)[-1:]))


def may_be_secret(name: str) -> bool:
    """Whether a name looks more like a password or a token than like a name."""
    if not re.fullmatch(r"[$@]?[\w./: -]{0,64}", name) or looks_random(name):
        return True
    runs = re.findall(r"[^\W_]+", name)
    is_scrambled = (
        len(re.findall(r"\d+", run)) > 1 or len(re.findall(r"[a-z][A-Z]", run)) > len(run) / 4
        for run in runs
        if len(run) >= 8
    )
    return any(is_scrambled) or bool(re.search(r"\d{6}", name))


def shown_name(path: Sequence[str], secrets: Collection[str]) -> str:
    """Return a field's dotted name, with each part hidden that is or may be a secret."""

    def is_hidden(parent: str, part: str) -> bool:
        # As in a table from each token to its user.
        is_entry = holds_several(parent) and len(part) >= 8 and re.search(r"\d", part)
        return bool(is_entry) or may_be_secret(part) or any(each in part for each in secrets)

    parts = zip(["", *path], path, strict=False)
    return ".".join(HIDDEN if is_hidden(parent, part) else part for parent, part in parts if part)
