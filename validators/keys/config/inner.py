"""Finds the fields inside a value: in URLs, connection strings, commands, base64 and documents."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote, unquote_plus

from pudica.validators.keys.config import parsers
from pudica.validators.keys.config.commands import command_passwords
from pudica.validators.keys.config.field import ConfigField, DocumentSyntaxError, Secrecy
from pudica.validators.keys.config.lines import line_fields
from pudica.validators.keys.config.names import holds_several, secrecy_of
from pudica.validators.keys.config.walk import FieldWalker
from pudica.validators.keys.keyfiles import PEM_BEGIN
from pudica.validators.keys.readings import container_of, from_base64
from pudica.validators.keys.tokens import UUID, looks_random

MAX_NESTING = 6
_TAKEN = (Secrecy.LIKELY, Secrecy.SECRET, Secrecy.GIVEN)

_URL = re.compile(r"(?<=\w)://[^\s]++")
# People leave /, ? and # in a password unescaped. A port before them tells that there is none.
# Azure's user names have an @ of their own.
_USER = re.compile(r"://([^:/?#@]*+(?:@[^:/?#@]++(?=:[^/?#@]*+@))?)(?::([^/?#]*|(?!\d+[/?#]).*))?@")
# As Go's MySQL driver and Oracle have them.
_LOGIN = re.compile(
    r"(?:[\w.-]++:(?!//)|jdbc:oracle:\w+:\w+/)(\S{1,256})@(?!sha\d)(?:tcp\(|unix\(|[\w.-]*+[:/])"
)
_EASY_CONNECT = re.compile(r"\w++/([^\s/]{1,256})@(?://)?[\w.-]++:\d++[/:]")
_QUERY = re.compile(r"[?&;#]([\w.-]++)=([^&;#]*+)")
_QUOTED = r""""((?>(?:[^"]|"")*))"|'((?>(?:[^'\\]|\\.|'')*))'|\{((?>(?:[^}]|\}\})*))\}"""
_SEMICOLON_PAIR = re.compile(rf"(?:^|;)\s*+([\w. -]{{1,64}}+)=\s*+(?:{_QUOTED}|([^;]*+))")
_COMMA_PAIR = re.compile(rf"(?:^|,)\s*+([\w.-]{{1,64}}+)=(?:{_QUOTED}|([^,]*+))")
_SPACED_PAIR = re.compile(rf"(?<!\S)(?:-D|--?)?([\w.-]{{1,64}}+)(?:=| = )(?:{_QUOTED}|(\S*+))")
_FLAG_PAIR = re.compile(rf"(?<!\S)--([\w-]{{1,64}}+) ++(?!--)(?:{_QUOTED}|(\S++))")
_QUOTED_ITEM = re.compile(r'(?<!\S)"([A-Za-z_]\w{0,63}+)=([^"]++)"(?!\S)')
_USER_AND_PASSWORD = re.compile(r"[\w.@-]{1,64}+[:/](?!/)(\S{8,})")
_ITEM = re.compile(r"(?:-D|--?)?([A-Za-z_][\w.-]{0,63}+)=(?!=*$)(.+)", re.S)
_HEADER = re.compile(r"(?:[\w-]+: ?)?(bearer|basic|token) +(\S{8,})", re.I)
_BASE64 = re.compile(r"[A-Za-z0-9+/_\n-]++={0,2}")


def unfold(field: ConfigField, walker: FieldWalker, depth: int = 0) -> Iterator[ConfigField]:
    """Yield the field and all that is inside it.

    Where its secret is inside, the rest of it is public, so it counts only as a whole.
    """
    field = replace(field, text=field.text.strip()) if len(field.text.strip()) >= 8 else field
    parts = list(_parts(field, walker)) if depth < MAX_NESTING else []
    inner = [each for part in parts for each in unfold(part, walker, depth + 1)]
    for each in parts:
        walker.count(each.text)
    yield from inner
    if not parts and not field.has_public_parts:
        yield from (replace(field, text=each) for each in _pieces(field))
    has_public_parts = any(each.secrecy in _TAKEN for each in inner) or "://" in field.text
    if not parts and not has_public_parts:
        yield field
    elif field.secrecy not in (Secrecy.SECRET, Secrecy.GIVEN) or _is_only_a_wrapper(field, inner):
        yield replace(field, is_opened=True)
    else:
        yield replace(field, has_public_parts=field.has_public_parts or has_public_parts)


def _is_only_a_wrapper(field: ConfigField, inner: list[ConfigField]) -> bool:
    """Whether the value is a secret only for what is inside, and is found as a form of that."""
    has_key = any(each.jwk or PEM_BEGIN.search(each.text) for each in inner)
    return has_key or (field.is_base64 and bool(inner))


def _child(field: ConfigField, name: str, text: str, secrecy: Secrecy | None = None) -> ConfigField:
    path = (*field.path, name) if name else field.path
    return ConfigField(path, text, secrecy or secrecy_of([name]), field.line)


def _parts(field: ConfigField, walker: FieldWalker) -> Iterator[ConfigField]:
    text = field.text
    if decoded := _decoded(field):
        yield from decoded
    elif (document := _document(field, walker)) is not None:
        yield from document
    elif PEM_BEGIN.search(text) or "\n" in text:
        return
    elif header := _HEADER.fullmatch(text):
        is_secret = field.secrecy in _TAKEN or looks_random(header[2])
        name = "auth" if header[1].lower() == "basic" else "token"
        yield _child(field, name, header[2], Secrecy.SECRET if is_secret else Secrecy.UNKNOWN)
    elif ":" in text or "=" in text or "--" in text:
        pairs = [] if re.match(r"[\w+:.-]+://(?![^;]*;)", text) else list(_pairs(field))
        # The names in what may be one password are a part of it, and must not be printed.
        is_listed = field.secrecy is Secrecy.LIKELY and "".join(field.path).isdigit()
        is_secret = field.secrecy in _TAKEN and not is_listed
        yield from (replace(pair, path=field.path) if is_secret else pair for pair in pairs)
        if not any("://" in pair.text for pair in pairs):
            yield from _in_urls(field)
    yield from command_passwords(field)


def _pieces(field: ConfigField) -> list[str]:
    """Return the secrets that a program may cut out of one: a list's, or the one after a user."""
    name = "".join(field.path[-1:])
    if field.secrecy not in (Secrecy.SECRET, Secrecy.GIVEN) or "://" in field.text:
        return []
    if holds_several(name) and "," in field.text:
        return [each.strip() for each in field.text.split(",") if len(each.strip()) >= 8]
    is_login = re.search("auth|cred", name, re.I) or (not name and ":" in field.text)
    login = _USER_AND_PASSWORD.fullmatch(field.text)
    is_token = not login or looks_random(field.text) or login[1].count(":") > 2
    return [login[1]] if login and is_login and not is_token else []


def _decoded(field: ConfigField) -> list[ConfigField]:
    """Return the text that a value spells in base64, if it does."""
    if not _BASE64.fullmatch(field.text) or not (field.is_base64 or len(field.text) > 10):
        return []
    data = from_base64(field.text) or b"\xff"
    text = data.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n")
    if "\ufffd" in text or not re.sub(r"\s", "", text).isprintable() or container_of(data):
        return []
    if field.path[-1:] in (("auth",), ("_auth",)) and re.fullmatch(r"[^:\s]+:.+", text):
        return [_child(field, "password", text.partition(":")[2].strip())]
    # Few encode one word that is no secret.
    is_hidden = field.secrecy is Secrecy.UNKNOWN and re.fullmatch(r"\S{15,}\n?", text)
    return [_child(field, "", text, Secrecy.LIKELY if is_hidden else field.secrecy)]


def _document(field: ConfigField, walker: FieldWalker) -> list[ConfigField] | None:
    """Return the fields of a value that is a file of its own, as in a ConfigMap."""
    text = field.text
    if len(text) < 8 or re.fullmatch(r"-----BEGIN [^\n]*(?:\n.*)?-----", text, re.S):
        return None
    named = parsers.format_by_name(field.path[-1]) if field.path and "\n" in text else None
    if form := named or parsers.format_by_content(text):
        with suppress(DocumentSyntaxError):
            return list(walker.walk(parsers.parse(text, form), field.path))
    if "\n" not in text or not field.path:
        return None
    # Each line of a secret may be one of its own.
    fields = line_fields(text, is_config=field.secrecy is not Secrecy.SECRET)
    if field.secrecy is not Secrecy.SECRET and _BASE64.fullmatch(text):
        return None
    return [
        replace(each, path=(*field.path, *each.path), secrecy=_inherited(each, field))
        for each in fields
        if each.text != text
    ]


def _inherited(line: ConfigField, field: ConfigField) -> Secrecy:
    is_public = field.secrecy is Secrecy.PUBLIC and not line.path
    return Secrecy.PUBLIC if is_public else line.secrecy


def _pairs(field: ConfigField) -> Iterator[ConfigField]:
    """Yield the settings of a connection string, a command line, or one NAME=value item."""
    text = field.text
    found: list[tuple[str, str]] = []
    for pattern in (_SEMICOLON_PAIR, _COMMA_PAIR, _SPACED_PAIR, _FLAG_PAIR):
        pairs = [(pair[1].strip(), _unquoted(pair)) for pair in pattern.finditer(text)]
        is_list = len(pairs) > 1 or (pairs and not _ITEM.fullmatch(text))
        if found and pattern is not _FLAG_PAIR:
            # Another separator may show a secret that the first hid, as in JAAS's settings.
            names = {name.split()[-1] for name, _ in found if name.strip()}
            pairs = [p for p in pairs if p[0] not in names and secrecy_of(p[:1]) is Secrecy.SECRET]
        if is_list:
            found += [(name, value) for name, value in pairs if value.strip("=")]
    found += _QUOTED_ITEM.findall(text)
    yield from (_child(field, name, value) for name, value in found)
    if item := _ITEM.fullmatch(text):
        whole = _child(field, item[1], item[2])
        if not found:
            yield whole
        elif whole.secrecy in _TAKEN or _ITEM.match(item[2]):
            # What looks like further settings may be the rest of the password.
            yield replace(whole, has_public_parts=True)


def _unquoted(pair: re.Match[str]) -> str:
    double, single, braced, bare = pair.groups()[1:]
    if double is not None:
        return double.replace('""', '"')
    if single is not None:
        return re.sub(r"\\(.)", r"\1", single.replace("''", "'"))
    return braced.replace("}}", "}") if braced is not None else bare.strip()


def _in_urls(field: ConfigField) -> Iterator[ConfigField]:
    login = _LOGIN.match(field.text) or _EASY_CONNECT.match(field.text)
    if login and "://" not in login[1]:
        yield _child(field, "password", login[1])
    for whole in _URL.findall(field.text):
        for url in re.split(r"[,;][\w+]{1,20}(?=://)", whole):
            yield from _in_url(field, url)


def _in_url(field: ConfigField, url: str) -> Iterator[ConfigField]:
    if user := _USER.match(url):
        whole, url = url, url[user.end() :]
        if user[2] and "@" in url:
            longest = whole[user.start(2) : whole.rindex("@")]
            yield replace(_child(field, "password", longest), has_public_parts=True)
        # A token often stands where the user's name does.
        yield _child(field, "user", unquote(user[1]), Secrecy.UNKNOWN)
        for password in dict.fromkeys((_unescaped(user[2] or ""), user[2] or "")):
            yield _child(field, "password", password)
    for name, value in _QUERY.findall(url):
        secrecy = Secrecy.SECRET if name in ("sig", "signature") else None
        for text in dict.fromkeys((unquote_plus(value), _unescaped(value), value)):
            yield _child(field, name, text, secrecy)
    # A webhook's path is its secret. Elsewhere, hex in a path is an id.
    is_hook = field.secrecy in _TAKEN or re.search("hook|rpc|infura", f"{field.path}{url}", re.I)
    for part in re.split(r"[/:]", re.split(r"[?#;]", url.removeprefix("://"))[0])[1:]:
        is_id = UUID.fullmatch(part) or re.fullmatch(r"[0-9a-f]+", part)
        if looks_random(part) and (is_hook or not is_id):
            yield _child(field, "token", part, Secrecy.UNKNOWN)


def _unescaped(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return unquote(text, "latin-1")
