"""Recognises formats that Pudica cannot read, in which finding nothing would mean nothing."""

import re

from pudica.validators.dumps.compression import inflates

SIGNATURE_SIZE = 4096

# Not worth a search.
_REFUSED = {
    "a 7-Zip archive": rb"7z\xbc\xaf\x27\x1c",
    "a RAR archive": rb"Rar!\x1a\x07",
    "a cpio archive": rb"07070[127][0-9A-Fa-f]{6}",
    "an ar or cabinet archive": rb"!<arch>\n|MSCF\0\0\0\0",
    "a SquashFS image": rb"hsqs.{24}\x04\0",
    "compressed with lzop": rb"\x89LZO\0",
    "compressed with lzip": rb"LZIP\x01",
    "compressed with compress": rb"\x1f\x9d[\x8c-\x90]",
    "compressed with Snappy": rb"\xff\x06\0\0sNaPpY",
    "compressed in lz4's legacy format": rb"\x02\x21\x4c\x18",
    "a qcow2 image (use dump-guest-memory)": rb"QFI\xfb\0\0\0",
    "a Windows hibernation file": rb"(?:hibr|HIBR|wake|WAKE|RSTR|rstr|HORM).\0\0\0",
    "compressed and then encoded as base64": rb"H4sI[A-Za-z0-9+/]{12}|/Td6WFoA|KLUv/[Q-Za-f]",
    "encrypted": rb"Salted__|age-encryption\.org|LUKS\xba\xbe|-----BEGIN (?:PGP MESSAGE|AGE)",
}

_MAGIC = rb"\x1f\x8b\x08|\xfd7zXZ\0|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|BZh[1-9]1AY|PK\x03\x04"

# A copy may show in these, so they are searched, but another may be hidden or cut in two.
_OBSCURE = {
    "a cut or corrupt tar archive": rb"[^\0].{98}\0(?:[0-7 ]{6,7}\0[0-7 ]{6}|[0-7 \0]{1,14}\Z)",
    "an EWF image": rb"[EL]VF(?:\t|2)\r\n",
    "a big-endian LiME image": rb"LiME\0\0\0\x01",
    "an AFF image": rb"AFF10\r\n\0",
    "a Windows hibernation file": rb"hibr|HIBR|\x81\x81xpress",
    "a Windows kernel dump": rb"PAGEDU(?:MP|64)",
    "a Linux hibernation image": rb".{4086}(?:S[12]SUSPEND|ULSUSPEND|LINHIB0001)",
    "a Mach-O core": rb"[\xce\xcf]\xfa\xed\xfe.{8}\x04\0\0\0",
    "a VMware snapshot": rb"\xd0\xbe\xd2\xbe|\xd1\xba\xd1\xba|\xd2\xbe\xd2\xbe|\xd3\xbe\xd3\xbe",
    "a VirtualBox saved state": rb"\x7fVirtualBox SavedState",
    "a Xen saved state": rb"LinuxGuestRecord|Xen saved domain|libvirt-xml\n \0 \r|XenSavedDomain",
    "a virtual disk": rb"KDMV|vhdxfile|conectix|QED\0|VMA\0|.{64}\x7f\x10\xda\xbe",
    "an RPM, xar or WIM archive": rb"\xed\xab\xee\xdb|xar!\0|MSWIM\0",
    "a cpio archive": rb"\xc7\x71.{18}[^\0]\0.{4}[ -~]",
    "a PDF document": rb"%PDF-\d",
    "compressed with lrzip, zpaq or LZFSE": rb"LRZI\0|7kSt\xa0|bvx[12n]",
    "encrypted with OpenPGP": (
        rb"[\x8c\xc3][\x04-\x4f][\x04-\x06][\x02-\x0d][\0-\x03][\x01-\x0b]"
        rb"|(?:[\x84\xc1].|[\x85\xc1]..)\x03.{8}"
        rb"(?:[\x01\x10][\x03-\x10][\0\xf0-\xff]|\x12[\x01-\x04])"
    ),
    "a Git LFS pointer, and not the file itself": rb"(?:\xef\xbb\xbf)?version https://git-lfs",
    "an HTTP response with its headers": rb"HTTP/[\d.]+ \d{3}",
    "a dump with other text before it": rb"[\t\n\r -~]+?(?:\x7fELF[\x01\x02]|" + _MAGIC + rb")",
    "a crash file with a damaged start": rb".*?[\r\n]CoreDump: base64",
    "a QEMU stream in a damaged or unknown wrapper": rb".*?(?:QEVM\0\0\0\x03|</domain>\s*\0)",
    "a dump that was saved as text": (
        rb"(?:\xff\xfe|\xfe\xff\0)(?:\x7f\0E\0L\0F|E\0M\0i\0L|M\0D\0M\0P|\x1f\0..\x08\0|P\0K\0\x03)"
        rb"|\xef\xbb\xbf(?:\x7fELF|\x1f)|\x1f(?:\xef\xbf\xbd|\xc2\x8b|\?)\x08"
    ),
    "a dump with a damaged signature": (
        rb"EMiL|LMVA\x02|\x1f\x8b.[\0-\x1f].{4}[\0\x02\x04][\0-\x0d\xff]|\xfd7zX|BZh[1-9]"
        rb"|[^\x7f]ELF[\x01\x02]{2}\x01|.(?:MiL\x01\0\0\0|EVM\0\0\0\x03|DMP\x93\xa7|7zXZ\0)"
        rb"|.K\x03\x04.\0"
        rb"|.{32}\xff\x06\0\0sNaPpY"
    ),
}
# LiME's header and zlib's default one. Any other is too likely to be chance, on its own.
_USUAL_ZLIB = (b"\x38\x8d", b"\x78\x9c")
_BEYOND_CHANCE = 128  # bytes that decode
_SHORTEST_HEADER = 18
_HEADER_STARTS = (
    *(b"\x7fELF", b"EMiL", b"KDUM", b"make", b"AVML", b"QEVM", b"MDMP", b"Libv", b"PK\3\4"),
    *(b"\x1f\x8b", b"\xfd7zX", b"(\xb5/\xfd", b'\4"M\x18'),
)


def _match(signatures: dict[str, bytes], start: bytes) -> str | None:
    return next((what for what, s in signatures.items() if re.match(s, start, re.DOTALL)), None)


def refused_format(start: bytes) -> str | None:
    """Return what a file with these first bytes is, if a search of it would show nothing."""
    return _match(_REFUSED, start)


def doubt_about(start: bytes) -> str:
    """Return why a file with these first bytes, which no reader took, cannot pass as raw."""
    if what := _match(_OBSCURE, start):
        return f"this is {what}; Pudica cannot read that, and searched it as raw bytes"
    # No memory image is this short, but the start of a header is.
    if 0 < len(start) < _SHORTEST_HEADER and any(s.startswith(start[:4]) for s in _HEADER_STARTS):
        return "the dump is cut inside its header"
    if start.startswith(_USUAL_ZLIB) or inflates(start[:_BEYOND_CHANCE]):
        return "this starts as zlib data does, but is corrupt; it was searched as raw bytes"
    return ""
