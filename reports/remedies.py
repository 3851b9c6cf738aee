"""Whose a copy is, and the fix for its language and cause."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import PurePath

from pudica.reports import advice
from pudica.reports.report import Case
from pudica.reports.stacks import calls_below, in_libraries, is_explained, module_name
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Frame, Region, Usage


class CopyOwner(IntEnum):
    """Who can remove a copy, in the order in which causes are shown."""

    USER = 0
    UNKNOWN = 1
    LIBRARY = 2
    RUNTIME = 3


@dataclass(frozen=True)
class Remedy:
    """What to do about the copies of one cause."""

    name: str  # goes into SARIF's fingerprints; it stays as it is
    fix: str
    owner: CopyOwner = CopyOwner.USER


_MOVE_OUT = "keep the key in another process (Pudica's provider or micron)"
_ACCEPT = f"Accept it in a baseline, or {_MOVE_OUT}."
_SPLIT = "In C, pudica cc can move the key and its functions into a micron (docs/split.md)."
_WIPES = {
    "c": "Wipe the buffer with explicit_bzero once it is used, before it is freed or goes out of "
    "scope. The compiler drops a plain memset.",
    "c++": "Wipe the buffer with explicit_bzero once it is used. Give std::string and std::vector "
    "an allocator that wipes, as they leave a copy each time that they grow.",
    "rust": "Hold it in zeroize::Zeroizing, or call zeroize() before it is dropped. Reserve a "
    "Vec's capacity first, and pass arrays by reference: growing and moving leave copies.",
    "python": "bytes, str and int cannot be wiped. Keep the key in a bytearray (readinto, on a "
    "file opened with buffering=0), and overwrite that: key[:] = bytes(len(key)).",
    "go": "Keep it in a []byte, never a string, and call clear(key) once it is used, followed by "
    "runtime.KeepAlive(key). append and conversions leave copies.",
    "java": "Keep it in a char[] or byte[], never a String, and call Arrays.fill once it is used. "
    "The collector may have left copies as it moved the array.",
    "node": "Keep it in a Buffer, never a string, and call buffer.fill(0) once it is used.",
}
_COLLECTED = ("python", "go", "java", "node")
_SUFFIXES = {
    **dict.fromkeys((".cc", ".cpp", ".cxx", ".hh", ".hpp"), "c++"),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".ts"), "node"),
    ".rs": "rust",
    ".py": "python",
    ".go": "go",
    ".java": "java",
    ".kt": "java",
}
_INTERPRETER = re.compile(r"(?:lib)?(python|java|jvm|node)(?:js|[\d.]*)(?:\.so[\d.]*)?")

BINDING = Remedy(
    "lazy-binding",
    "Link with -Wl,-z,now. Otherwise the first call of each library function saves the registers "
    "on the stack, with what they held of the key.",
)
LIBRARY_BINDING = Remedy(
    "library-binding",
    "Run with LD_BIND_NOW=1. Otherwise a library or interpreter that was not linked with -z now "
    "saves the registers on the stack, at its first call of each function.",
)
STDIO = Remedy(
    "stdio-buffer",
    "The stream's own buffer keeps the file's content. Read unbuffered, with read(2) or after "
    "setvbuf(file, NULL, _IONBF, 0), into a buffer that you wipe.",
)
REALLOC = Remedy(
    "realloc",
    "realloc leaves the old block as it was. Allocate, copy, wipe the old block with "
    "explicit_bzero, and then free it.",
)
BIGNUM = Remedy(
    "bignum", "Free the number with BN_clear_free once it is used. BN_free does not wipe."
)
CLEANSE = Remedy(
    "cleanse",
    "Wipe the buffer with OPENSSL_cleanse once it is used, or free it with OPENSSL_clear_free.",
)
LIBRARY_FREED = Remedy(
    "library-freed",
    "The library frees this without a wipe. Give it an allocator that wipes (for OpenSSL, "
    f"CRYPTO_set_mem_functions), accept it in a baseline, or {_MOVE_OUT}.",
    CopyOwner.LIBRARY,
)
LIBRARY_HELD = Remedy(
    "library-held",
    "Free the object that holds it once it is used, or wipe the buffer if you passed one. If the "
    f"key must stay, accept it in a baseline, or {_MOVE_OUT}.",
    CopyOwner.LIBRARY,
)
LIBRARY_SCRATCH = Remedy(
    "library-scratch",
    "After the call, wipe any buffer that you passed, clear the registers, and wipe the stack as "
    f"deep as the library went. Or accept it in a baseline, or {_MOVE_OUT}.",
    CopyOwner.LIBRARY,
)
RUNTIME = Remedy(
    "runtime",
    f"The runtime made this copy, and your code cannot wipe it. {_ACCEPT}",
    CopyOwner.RUNTIME,
)

# The fix for these is not to put the key there, whoever does it and in whatever language.
_DESTINATIONS = (advice.OUTPUT, advice.FILE, advice.SENT, advice.LOG)
# OpenSSL's functions that write a secret into a buffer which their caller owns.
_EXPORTS = re.compile(
    r"BN_bn2|i2d_|BIO_(read|gets)|EVP_PKEY_(get_(raw|octet)|derive|decrypt)|EVP_(Decrypt|Decode)"
    r"|EVP_KDF_derive|PKCS5_PBKDF2|OPENSSL_hexstr2buf|CRYPTO_(mem|strn?)dup"
)
_NUMBERS = re.compile(r"BN_(\w+2bn|dup|copy)$|EVP_PKEY_get_bn_param")
_BY_RELEASE = {"BN_free": BIGNUM, "CRYPTO_free": CLEANSE, "CRYPTO_realloc": REALLOC}


def _interpreter(program: str) -> str:
    found = _INTERPRETER.fullmatch(program)
    return found[1].replace("jvm", "java") if found else ""


def language_of(finding: Finding, case: Case) -> str:
    """Return the language: by the user's source file, or else by the program. "" is unknown."""
    if finding.own_frame and finding.own_frame.file:
        return _SUFFIXES.get(PurePath(finding.own_frame.file).suffix, "c")
    if is_explained(finding):
        names = [module_name(frame) for frame in (*finding.written_by, *finding.freed_by)]
        if language := next(filter(None, map(_interpreter, names)), ""):
            return language
    named = case.details.get("language")
    return str(named) if named in [*_WIPES] else _interpreter(str(case.details.get("program")))


def _called(frames: Sequence[Frame]) -> str:
    """Return the outermost function, which is the one that the user's code called."""
    return (frames[-1].function or "") if frames else ""


def _has_call(frames: Sequence[Frame], piece: str) -> bool:
    return any(piece in (frame.function or "") for frame in frames)


def _binding(finding: Finding) -> Remedy | None:
    """Return the fix if the lazy binder wrote the copy. -z now acts on the caller's module only."""
    stack, own = finding.written_by, finding.own_frame
    for number, frame in enumerate(stack):
        if (frame.function or "").startswith("_dl_runtime_resolve"):
            callers = [each.module for each in stack[number + 1 : number + 2]]
            return BINDING if not callers or (own and callers == [own.module]) else LIBRARY_BINDING
    return None


def _of_library(finding: Finding, written: Sequence[Frame]) -> Remedy:
    """Return the fix for a copy that a library wrote, and that nobody has freed.

    The memory may be the library's or its caller's, and only the function tells.
    """
    is_scratch = finding.region in (Region.STACK, Region.REGISTER)
    if not finding.own_frame or finding.region is Region.REGISTER:
        return LIBRARY_SCRATCH if is_scratch else LIBRARY_HELD
    # A function that ends by jumping to another is in no stack, but it is in the user's line.
    calls = [_called(written), *re.findall(r"(\w+)\s*\(", finding.source_line)]
    is_export = any(map(_EXPORTS.match, calls))
    if is_export and (not is_scratch or len(written) <= 2):
        return CLEANSE
    if is_scratch:
        return replace(LIBRARY_SCRATCH, owner=CopyOwner.UNKNOWN) if is_export else LIBRARY_SCRATCH
    if any(map(_NUMBERS.match, calls)):
        return BIGNUM
    return replace(LIBRARY_HELD, owner=CopyOwner.UNKNOWN)


def _of_native_code(finding: Finding, language: str) -> Remedy:
    own = finding.own_frame
    written, freed = (calls_below(stack, own) for stack in (finding.written_by, finding.freed_by))
    libraries = in_libraries(written, own)
    if own and _has_call(written, "underflow") and finding.region is not Region.STACK:
        return STDIO
    # Whoever freed a block should have wiped it, whoever wrote it.
    if releasing := in_libraries(freed, own):
        return _BY_RELEASE.get(_called(releasing), LIBRARY_FREED) if own else LIBRARY_FREED
    if not own or (libraries and not finding.freed_by):
        return LIBRARY_FREED if finding.freed_by else _of_library(finding, libraries)
    if finding.region is Region.REGISTER:
        return Remedy(advice.REGISTER.name, advice.REGISTER.fix)
    if language == "c" and _called(freed) == "realloc":
        return REALLOC
    if language == "c" and any(module_name(each).startswith("libcrypto") for each in libraries):
        return CLEANSE
    return Remedy(language, _WIPES[language])


def _of_collected_code(finding: Finding, language: str) -> Remedy:
    written = in_libraries(calls_below(finding.written_by, finding.own_frame), finding.own_frame)
    if any(not _interpreter(module_name(frame)) for frame in written):
        return Remedy("extension", f"Your code cannot wipe this. {_ACCEPT}", CopyOwner.LIBRARY)
    is_scratch = finding.region in (Region.STACK, Region.REGISTER)
    return RUNTIME if is_scratch or not finding.own_frame else Remedy(language, _WIPES[language])


def _could_split(finding: Finding, case: Case) -> bool:
    """Whether the copy is in the memory of a checked program that may be C, and has no microns."""
    is_sent = advice.advice_for(finding) in _DESTINATIONS or finding.region is Region.ENVIRONMENT
    is_whole_program = "program" in case.details and not case.details.get("is_split")
    is_beyond_a_micron = is_sent or finding.usage in (Usage.OFF_CHIP, Usage.WORKSPACE)
    return is_whole_program and not is_beyond_a_micron and language_of(finding, case) in ("", "c")


def remedy_for(finding: Finding, case: Case) -> Remedy:
    """Return the fix for a copy, with the offer of a split where that would remove it too."""
    remedy = _direct_remedy(finding, case)
    # One flag is less work than any split.
    if remedy in (BINDING, LIBRARY_BINDING) or not _could_split(finding, case):
        return remedy
    return replace(remedy, fix=f"{remedy.fix} {_SPLIT}")


def _direct_remedy(finding: Finding, case: Case) -> Remedy:
    """Choose the fix: by the code that left the copy if that is known, and else by its place."""
    general, language = advice.advice_for(finding), language_of(finding, case)
    by_place = Remedy(general.name, general.fix, CopyOwner.UNKNOWN)
    is_given = general in _DESTINATIONS or finding.region is Region.ENVIRONMENT
    if not is_explained(finding):
        is_in_memory = finding.problem is Problem.COPY and finding.region is not Region.REGISTER
        if is_given or not is_in_memory or not language:
            return by_place
        rest = f" For the runtime's own copies, use a baseline, or {_MOVE_OUT}."
        fix = _WIPES[language] + (rest if language in _COLLECTED else "")
        return Remedy(language, fix, CopyOwner.UNKNOWN)
    if is_given:
        return replace(by_place, owner=CopyOwner.USER if finding.own_frame else CopyOwner.UNKNOWN)
    if binding := _binding(finding):
        return LIBRARY_BINDING if language in _COLLECTED else binding
    if language in _COLLECTED:
        return _of_collected_code(finding, language)
    return _of_native_code(finding, language or "c")
