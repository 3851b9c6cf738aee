"""The parts of --explain that need no rerun: names, whose code is whose, and discretion."""

import base64
from types import SimpleNamespace

import pytest

from pudica.lab.check.capture.revealing import revealing
from pudica.lab.check.explain.own_code import own_frame
from pudica.targets.unwinding.names import function_name
from pudica.targets.unwinding.watchpoints import may_have_stored_nothing
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.places import Frame
from pudica.validators.search.scanner import Scanner
from support.explained import KEY

PROGRAM = "/home/me/app/signer"
MINE = Frame("sign", "/home/me/app/sign.c", 7, PROGRAM)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN4bank5Vault4fillEPKc.cold", "bank::Vault::fill"),
        ("_ZN3app13Ring$LT$T$GT$4load17h0123456789abcdefE.llvm.12", "app::Ring<T>::load"),
        ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ("parse.constprop.0.isra.0", "parse"),
        ("__memmove_avx512_unaligned_erms", "memmove"),
        ("__memmove_sse2_unaligned", "memmove"),
        ("__GI___libc_free", "free"),
        ("cfree@GLIBC_2.2.5", "free"),
        ("_dl_runtime_resolve_xsavec", "_dl_runtime_resolve"),
        ("main.(*Ring).part", "main.(*Ring).part"),
    ],
)
def test_names_are_the_same_for_each_build_and_cpu(symbol, name):
    assert function_name(symbol) == name


@pytest.mark.parametrize(
    "other",
    [
        Frame("BN_copy", "/build/openssl/bn_lib.c", 1, "/usr/lib/x86_64-linux-gnu/libcrypto.so.3"),
        Frame("memcpy", "/usr/include/x86_64-linux-gnu/bits/string_fortified.h", 29, PROGRAM),
        Frame("std::copy", "/opt/gcc/include/c++/14/bits/stl_algobase.h", 1, PROGRAM),
        Frame("alloc::vec::push", "/rustc/5980/library/alloc/src/vec/mod.rs", 1, PROGRAM),
        Frame("rsa::sign", "/home/me/.cargo/registry/src/index/rsa-0.9/src/key.rs", 1, PROGRAM),
        Frame("crypto/rsa.Sign", "/opt/go/src/crypto/rsa/rsa.go", 1, PROGRAM),
        Frame("bytes_concat", "/tmp/build/Objects/bytesobject.c", 1, "/opt/libpython3.12.so.1.0"),
        Frame("b64decode", "/opt/py/lib/python3.12/base64.py", 1, "/opt/py/bin/python3.12"),
        Frame("load", "/app/venv/lib/python3.12/site-packages/rsa.py", 1, "/usr/bin/python3.12"),
        Frame("linked_statically", None, None, PROGRAM),
        Frame(),
    ],
    ids=lambda frame: frame.function,
)
def test_own_code_is_told_from_others(other):
    goroutine = Frame("runtime.goexit", "/opt/go/src/runtime/asm_amd64.s", 1, PROGRAM)
    assert own_frame([[other, MINE, goroutine]], {PROGRAM}) == MINE


@pytest.mark.parametrize(
    ("code", "is_idle"),
    [
        ("62e17f297f00", True),  # vmovdqu8 %ymm16, (%rax){%k1}
        ("62e1fe487f07", False),  # vmovdqu64 %zmm16, (%rdi)
        ("48830c2400", True),  # orq $0, (%rsp)
        ("48830c2401", False),
        ("488907", False),  # mov %rax, (%rdi)
    ],
)
def test_stores_that_may_leave_a_word_alone(code, is_idle):
    memory = SimpleNamespace(read=lambda _, size: bytes.fromhex(code).rjust(size, b"\x90"))
    assert may_have_stored_nothing(memory, 4096) == is_idle


def test_the_free_counts_if_the_writer_is_all_others_code():
    start = Frame("_start", None, None, PROGRAM)
    assert own_frame([[start], [start, MINE]], {PROGRAM}) == MINE
    assert own_frame([[start], []], {PROGRAM}) is None


def test_a_piece_of_a_key_is_seen_however_it_is_written():
    piece = KEY[7:13]
    shown = {
        f"load_{piece.hex().upper()}",
        f"/src/{piece.hex(':')}/main.c",
        f"x = {int.from_bytes(piece, 'little'):#x};",
        f"k = {{{', '.join(map(hex, piece))}}};",
        f"k = {[byte - 256 * (byte > 127) for byte in piece]};",
        'k = "' + "".join(f"\\x{byte:02x}" for byte in piece) + '";',
        'k = "' + "".join(f"\\{byte:o}" for byte in piece) + '";',
        f'k = "{base64.urlsafe_b64encode(KEY[4:19]).decode()}"',
        f"k = {str(int.from_bytes(KEY))[20:32]}",
        'open_key(file, "hunter2");',
    }
    harmless = {"EVP_PKEY_get_bn_param", "memcpy(to, key, 32);", "/usr/lib/libcrypto.so.3"}
    scanner = Scanner([Secret("key", Kind.BYTES, KEY)])
    assert revealing(shown | harmless, [KEY, b"hunter2"], scanner) == shown
