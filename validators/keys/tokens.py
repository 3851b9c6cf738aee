"""Tells a generated token from words, and its random part from its constant prefix."""

import re

TOKEN = re.compile(r"[A-Za-z0-9+/_-]{20,}={0,2}")
JWT = re.compile(r"(?<![\w-])eyJ[\w-]+\.[\w-]+\.([\w-]+)")
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)

# Their tokens are secrets under any name. Some prefixes also hold the account's public number.
_ISSUED = re.compile(
    r"[sr]k_(?:live|test)_(?:5\w{15}(?=\w{60}))?|whsec_|gh[pousr]_|github_pat_(?:\w{22}_)?"
    r"|gl(?:pat|ptt|rt|dt)-|xox[abeprs]-(?:\d+-)*|sk-(?:ant-\w+?-|proj-|svcacct-|or-v1-)|hv[sb]\."
    r"|SG\.[\w-]{22}\.|pypi-AgEIcHlwaS5vcmc|npm_|hf_|dop_v1_|dckr_pat_|shp(?:at|ss)_|GOCSPX-"
    r"|AGE-SECRET-KEY-(?:PQ-)?1"
)
_PREFIX = re.compile(
    r"(?:(?:[a-z]{2,16}|[A-Z][a-z]{2,15}|[A-Z]{3,16}|[a-z]{1,4}\d{1,2})[_.:-])+"
    r"|AIzaSy|\d{8,12}:AA|\$2[abxy]\$\d\d\$|\$(?:argon2|scrypt|pbkdf2)[\w-]*\$(?:[\w=,]{1,24}\$){1,2}"
)
_SHORTEST_BODY = 12
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_WORD = re.compile(r"(?=.*[aeiouy])(?!.*[^aeiouy]{5})[a-z]{3,16}", re.I)


def is_wordy(text: str) -> bool:
    """Whether the text is mostly words, as names, paths and chosen passwords are."""
    pieces = _PIECE.findall(text)
    in_words = sum(len(piece) for piece in pieces if _WORD.fullmatch(piece))
    is_hex = re.fullmatch(r"[0-9a-fA-F-]+", text)
    return not is_hex and in_words >= 0.7 * sum(map(len, pieces))


def looks_random(text: str) -> bool:
    """Whether the text is one long token that nobody chose."""
    if not TOKEN.fullmatch(text):
        return False
    if UUID.fullmatch(text) or text.endswith("="):
        return True
    runs = re.findall(r"[A-Za-z0-9]+", text)
    if any(len(run) >= 16 and re.search(r"\d", run) and not _is_camel_case(run) for run in runs):
        return True
    # What is left is base64 that its signs cut into short runs, or that has no digit.
    changes = sum(len(_PIECE.findall(run)) - 1 for run in runs)
    mixed = text not in (text.lower(), text.upper())
    return mixed and changes >= len(text) / (3.5 if is_wordy(text) else 8)


def _is_camel_case(run: str) -> bool:
    pieces = _PIECE.findall(run)
    words = [piece for piece in pieces if _WORD.fullmatch(piece) and piece[1:].islower()]
    is_capitalised = sum(word[0].isupper() for word in words) >= 2
    return is_capitalised and sum(map(len, words)) >= 0.8 * len(run)


def is_issued(text: str) -> bool:
    """Whether the text is a token of a service that marks its secrets with a prefix."""
    prefix = _ISSUED.match(text)
    return bool(prefix and re.fullmatch(r"[\w+/=.-]{20,}", text[prefix.end() :]))


def prefix_size(text: str) -> int:
    """Return the length of what stands before a token's random part, such as `sk_live_`."""
    if prefix := _ISSUED.match(text) or _PREFIX.match(text):
        body = text[prefix.end() :]
        if len(body) >= _SHORTEST_BODY and (prefix.re is _ISSUED or not is_wordy(body)):
            return prefix.end()
    return 0
