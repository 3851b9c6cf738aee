"""Turns a symbol into a function's name, which is the same for each build and each CPU."""

import re

from multi_demangle import DemangleOptions, demangle_symbol

LAZY_BINDING = "_dl_runtime_resolve"
_REWRITES = (
    (r"(?<=\w)@.*", ""),  # a symbol's version
    (r"(\.(constprop|isra|part|cold|lto_priv|llvm)\.\d+|\.(cold|localalias|abi0))+$", ""),
    (r"^__GI_", ""),
    (r"^(?:__libc_|__|c(?=free))(free|realloc|p?read\w*|p?write\w*|recv\w*|send\w*)$", r"\1"),
    # glibc picks one of these by the CPU. Its memcpy is its memmove.
    (r"^__(w?(?:mem|st[rp]|wc[sp])[a-z]+)(_chk)?_(s+e\d|avx|evex|erms)\w*$", r"\1"),
    (rf"^{LAZY_BINDING}_\w+$", LAZY_BINDING),
)


def function_name(symbol: str) -> str:
    """Return the name demangled, without parameters, and without what compilers add to a clone."""
    for pattern, replacement in _REWRITES:
        symbol = re.sub(pattern, replacement, symbol)
    if symbol.startswith(("_Z", "_R")):
        return str(demangle_symbol(symbol, DemangleOptions.name_only()))
    return symbol
