"""Tells text from memory, and a log that the user meant from an error that took a dump's place."""

import codecs
import ctypes
import re
from functools import cache

from pudica.validators.common.native import native_file, portable_only

SAMPLE_SIZE = 1 << 16
BYTES = "latin-1"  # stands for every encoding that has ASCII as it is

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_NO_CHARACTER = re.compile("[\0-\6\x0e-\x19\x1c-\x1f\ue000-\uf8ff\ufffd]")

_PACKED = r"(?:\.(?:gz|xz|zst|lz4|bz2|lzma|z))*"
# Only text needs these patterns, so they are compiled when they are used.
_LOG_NAME = (
    rf"(?:.*[._-])?(?:logs?|syslog|messages|dmesg|backtrace)(?:[._-]\d+)*(?:\.txt)?{_PACKED}"
)
_DUMP_NAME = (
    r"(?:.*[._-])?(?:(?:vm)?core(?:dump|file)?|(?:mini|mem|k)?dump|memory)\d*(?:[._-].*)?"
    r"|.*\.(?:m?dmp|lime|avml|raw|v?mem|ram|img|bin|elf|crash|qevm|save?|tar|tgz|zip)" + _PACKED
)
_DOCUMENT_NAME = (
    r"(?:.*\.(?:txt|md|[ct]sv|(?:nd)?jsonl?|sarif|xml|html?|ya?ml|toml|ini|conf|cfg|env|out|err)"
    r"|stdout|stderr|output)" + _PACKED
)

_MARKUP = rb'\s*(?:<[!?A-Za-z]|\{\s*["}]|\[\s*[{"\]])'
_ERROR_WORDS = (
    rb"error|not found|no such|denied|forbidden|unauthori[sz]ed|unavailable|expired|failed"
    rb"|bad (?:gateway|request)|time-?out|(?:sign|log) ?in|cannot|can't|moved|\b[345]\d\d\b"
)
_ERROR_PAGE = (
    rb"(?is)\s*<.*?<(?:title|h1)[^>]*>[^<]*(?:" + _ERROR_WORDS + rb")"
    rb"|\s*(?:<\?.*?\?>\s*)?<Error"
    rb'|\s*\{\s*"(?:errors?|error_\w+|message|detail)"'
)
_MESSAGE_SIZE, _LOG_LINES = 512, 10
_TIME_OF_DAY = rb"(?m)^.{0,80}?(?:\d\d:\d\d:\d\d|\[ *\d+\.\d{6}\])"

# How gzip, xz, zstd, zip, ELF, LiME, AVML and minidump files start in base64, and Breakpad's hex.
_EMBEDDED = (
    *(b"H4sI", b"/Td6WFoA", b"KLUv/", b"UEsDBBQA", b"f0VMRgEB", b"f0VMRgIB"),
    *(b"f0VMRgEC", b"f0VMRgIC", b"RU1pTAEA", b"QVZNTAIA", b"TURNUJOn", b"BREAKPAD MICRODUMP"),
)
# Four bytes of each, to be sought first. Some start with a word, such as TURN.
_SIGNATURES = b"".join(start[3:7] if start[7:] else start[:4] for start in _EMBEDDED)
_ENCODED = (
    rb"\s*(?:-----BEGIN (?![A-Z ]*CERTIFICATE-----\s+MI|PUBLIC)[A-Z ]+-----\s+|data:[\w/;.+-]*,)?"
    rb"(?:[A-Za-z0-9+/_-]\r?\n?){1024}"  # base64, or plain hex
    rb"|begin(?:-base64)? [0-7]{3} "  # uuencode
    rb"|(?:0x)?[0-9a-f]{6,16}:?(?:\s+(?:0x)?[0-9a-f]{2,16}){4}.*\n(?:0x)?[0-9a-f*]"  # xxd, od, gdb
)


@cache
def _library() -> ctypes.CDLL:
    """Load the functions of native/scan/text.c."""
    library, data = ctypes.CDLL(str(native_file("libscan.so"))), (ctypes.c_char_p, ctypes.c_uint64)
    library.pudica_count_controls.argtypes = data
    library.pudica_count_controls.restype = ctypes.c_uint64
    library.pudica_find_signatures.argtypes = (
        *data,
        ctypes.c_char_p,
        ctypes.c_uint32,
        ctypes.c_int,
    )
    return library


def _decoded(data: bytes, encoding: str) -> str:
    """Decode the data without the zeros that pad it, which need not be whole characters."""
    return (data + bytes(-len(data) % 4)).decode(encoding, "replace").rstrip("\0")


def encoding_of(start: bytes) -> str | None:
    """Return the encoding of a file with these first bytes, or None if it is no text."""
    marked = [name for mark, name in _MARKS.items() if start.startswith(mark)]
    best, most = None, 0.0
    for name in marked[:1] or (BYTES, *_MARKS.values()):
        text = _decoded(start[:4096], name)
        if not text or len(_NO_CHARACTER.findall(text)) > len(text) // 100:
            continue
        # Random bytes can be read as Chinese, so wide text needs a mark, or some ASCII.
        share = len(text.encode("ascii", "ignore")) / len(text)
        if (marked or name == BYTES or share > 0.05) and (best is None or share > most):
            best, most = name, share
    return best


def narrowed(data: bytes, encoding: str) -> bytes:
    """Return the text in UTF-8 if it is wide, without its byte-order mark and its padding."""
    if encoding != BYTES:
        data = _decoded(data, encoding).encode()
    return data.removeprefix(codecs.BOM_UTF8).rstrip(b"\0")


def is_text(narrow: bytes) -> bool:
    """Whether at most one byte in a hundred is a control character that no text has."""
    controls: int = _library().pudica_count_controls(narrow, len(narrow))
    return controls <= len(narrow) // 100


def embeds_a_file(narrow: bytes) -> bool:
    """Whether the text holds an encoded dump or archive."""
    present = _library().pudica_find_signatures(
        narrow, len(narrow), _SIGNATURES, len(_EMBEDDED), portable_only()
    )
    return any(
        re.search(start + rb"(?<![A-Za-z0-9+/]" + start + rb")\S{4}", narrow)
        for number, start in enumerate(_EMBEDDED)
        if present >> number & 1
    )


def is_encoded(start: bytes) -> bool:
    """Whether the text is base64 or a hex listing of some other file."""
    return bool(re.match(_ENCODED, start))


def is_named_as_dump(name: str) -> bool:
    """Whether a file's name promises memory."""
    name = name.rpartition("/")[2].lower()
    return bool(re.fullmatch(_DUMP_NAME, name)) and not re.fullmatch(_LOG_NAME, name)


def is_meant_as_text(name: str, start: bytes, size: int, is_member: bool) -> bool:
    """Whether a text is a log or document, and not a message that was saved in a dump's place.

    Bytes alone cannot always tell, so the name counts too, and in doubt the answer is no.
    """
    name = name.rpartition("/")[2].lower()
    is_page, is_error_page = start.lstrip().startswith(b"<"), re.match(_ERROR_PAGE, start[:8192])
    if re.fullmatch(_LOG_NAME, name):
        return not (is_page and is_error_page)  # a log in JSON may well start with an error
    is_document = bool(re.fullmatch(_DOCUMENT_NAME, name))
    if is_error_page or (is_member and is_document):
        return not is_error_page
    is_complaint = size <= _MESSAGE_SIZE and re.search(_ERROR_WORDS, start, re.IGNORECASE)
    is_one_line = size <= _MESSAGE_SIZE and b"\n" not in start.strip()
    if is_named_as_dump(name) or is_complaint or (is_one_line and not is_member):
        return False
    if is_document or (not is_page and len(re.findall(_TIME_OF_DAY, start)) >= _LOG_LINES):
        return True
    return not re.match(_MARKUP, start) and (is_member or size > SAMPLE_SIZE)
