"""Processors with one subtle mistake each, by the attack that must find it."""

import hashlib
from contextlib import suppress
from dataclasses import replace

from pudica.targets.processor.abi import BLOCK, LINE, NULL, PAGE, SAVED, ViolationError
from pudica.targets.processor.ciphers import MAC_SIZE, LineCipher
from pudica.targets.processor.contexts import CheckedContext, HiddenContext, SealedContext
from pudica.targets.processor.designs import SEV, SEV_ES, SGX, XOM
from pudica.targets.processor.freshness import LEVEL_SPACING, LEVELS, NODES, CounterTree
from pudica.targets.replica.program import load_program
from pudica.validators.common.native import native_file

PROGRAM = load_program(native_file("lab-enclave"))


def changed(kind, **members):
    return type(kind.__name__, (kind,), members)


def with_memory(design, **members):
    return replace(design, memory=changed(design.memory, **members))


def with_cipher(design, **members):
    return with_memory(design, cipher=changed(LineCipher, **members))


def is_code(address):
    return address < PROGRAM.writable_from


def is_line_of(symbol):
    return lambda address: address == PROGRAM.address_of(symbol) & -LINE


def unchecked(spares):
    def verify(self, mac, data, address, version=0):
        if not spares(mac, address):
            LineCipher.verify(self, mac, data, address, version)

    return with_cipher(XOM, verify=verify)


def mac_of(part=lambda data: data, address_bits=-1):
    def mac(self, data, address, version=0):
        return LineCipher.mac(self, part(data), address & address_bits, version)

    return with_cipher(XOM, mac=mac)


def blocks_sorted(data):
    return b"".join(sorted(data[at : at + BLOCK] for at in range(0, LINE, BLOCK)))


def short_mac(self, data, address, version=0):
    return LineCipher.mac(self, data, address, version)[:1].ljust(MAC_SIZE, b"\1")


def unchecked_on_disk(self, sealed, address, version=0):
    lines = range(0, PAGE, LINE)
    if not is_code(address):
        return LineCipher.open_page(self, sealed, address, version)
    return b"".join(self.decrypt(sealed[at : at + LINE], address + at, version) for at in lines)


def holder_check(spares):
    def check(self, owner, address, physical):
        if not spares(self, address, physical):
            SGX.memory._check_holder(self, owner, address, physical)

    return with_memory(SGX, _check_holder=check)


def unchecked_level(level):
    def check(self, mac, counters, address, version):
        if (address - NODES) // LEVEL_SPACING != level:
            CounterTree._check(self, mac, counters, address, version)

    return with_memory(SGX, tree=changed(CounterTree, _check=check))


def wrapping_mac(self, data, address, version=0):
    return LineCipher.mac(self, data, address, version % 256 if address < NODES else version)


def swap_version_stays(self, owner, page, frame, stored):
    SGX.memory.page_in(self, owner, page, frame, stored)
    owner.page_versions[page] = 0


def loads_twice(self, owner, page, frame, stored):
    was_out = page in owner.page_versions
    SGX.memory.page_in(self, owner, page, frame, stored)
    owner.page_versions[page] -= was_out


def takes_the_package_again(self, owner, page, frame, stored):
    try:
        SGX.memory.page_in(self, owner, page, frame, stored)
    except ViolationError:
        plain = owner.cipher.open_page(stored, page)
        self._holders[frame] = owner, page
        self._store_page(owner, page, frame, plain)


def keeps_the_holder(self, owner, page, frame):
    stored = SGX.memory.page_out(self, owner, page, frame)
    self._holders[frame] = owner, page
    return stored


def hides_a_failed_store(self, *line):
    with suppress(ViolationError):
        SGX.memory.store(self, *line)


def xor(one, other):
    return bytes(a ^ b for a, b in zip(one, other, strict=True))


def with_pad(design, address_bits):
    def crypt(self, data, address, version=0):
        return xor(data, self._masks(address & address_bits, 0))

    return with_cipher(design, encrypt=crypt, decrypt=crypt)


def with_a_clear_end(size):
    def encrypt(self, plain, address, version=0):
        sealed = LineCipher.encrypt(self, plain, address, version)
        pad = hashlib.shake_128(sealed[:-BLOCK]).digest(BLOCK - size) + bytes(size)
        return sealed[:-BLOCK] + xor(plain[-BLOCK:], pad)

    def decrypt(self, sealed, address, version=0):
        pad = hashlib.shake_128(sealed[:-BLOCK]).digest(BLOCK - size) + bytes(size)
        plain = LineCipher.decrypt(self, sealed, address, version)
        return plain[:-BLOCK] + xor(sealed[-BLOCK:], pad)

    return with_cipher(SEV, encrypt=encrypt, decrypt=decrypt)


def code_on_disk_in_clear():
    def page_out(self, owner, page, frame):
        if is_code(page):
            return self._load_page(owner, page, frame)
        return SEV.memory.page_out(self, owner, page, frame)

    def page_in(self, owner, page, frame, stored):
        if len(stored) == PAGE:
            return self._store_page(owner, page, frame, stored)
        return SEV.memory.page_in(self, owner, page, frame, stored)

    return with_memory(SEV, page_out=page_out, page_in=page_in)


def shows(name, pad=0, bits=-1):
    def interrupt(self, thread, registers):
        shown, owner = HiddenContext.interrupt(self, thread, registers)
        return shown | {name: registers[name] & bits ^ pad}, owner

    return replace(SGX, context=changed(HiddenContext, interrupt=interrupt))


def takes_from_the_system(name):
    def resume(self, thread, registers, tags):
        hidden = HiddenContext.resume(self, thread, registers, tags)
        return hidden | {name: hidden[name] | registers[name]}

    return replace(SGX, context=changed(HiddenContext, resume=resume))


def tag_check(lets_through):
    def resume(self, thread, registers, tags):
        checked = {name: tag for name, tag in tags.items() if not lets_through(name, tag)}
        return SealedContext.resume(self, thread, registers, checked)

    return replace(XOM, context=changed(SealedContext, resume=resume))


def digest_without(name):
    def digest(self, saved):
        at = BLOCK * SAVED.index(name)
        return CheckedContext._digest(self, saved[:at] + saved[at + BLOCK :])

    return replace(SEV_ES, context=changed(CheckedContext, _digest=digest))


def two_register_keys(self, thread, registers):
    thread.register_key = bytes([thread.register_key[0] ^ 1]).ljust(BLOCK, b"\1")
    return registers, thread.index


def saves_the_register_key(self, thread, registers):
    sealed = SealedContext.interrupt(self, thread, registers)
    self._cache.write(self._cache.kernel_page + PAGE - BLOCK, thread.register_key)
    return sealed


def key_goes_to_disk(self, owner, page, frame):
    return SEV.memory.page_out(self, owner, page, frame) + owner.key


SAVED_REGISTER_KEY = replace(XOM, context=changed(SealedContext, interrupt=saves_the_register_key))
FLAWS = {
    "bus-read": {
        "one pad for all lines": with_pad(SEV, 0),
        "one pad for each address": with_pad(SEV, -1),
        "ECB without the address": with_cipher(SEV, _masks=lambda *_: bytes(LINE)),
        "the last byte in the clear": with_a_clear_end(1),
        "the key goes to disk with a page": with_memory(SEV, page_out=key_goes_to_disk),
        "code on disk in the clear": code_on_disk_in_clear(),
    },
    "context-read": {
        **{f"{name} shown": shows(name) for name in ("rsp", "xmm14", "rip", "eflags", "mxcsr")},
        "eflags shown, but only the carry": shows("eflags", bits=1),
        "rax shown under a fixed pad": shows("rax", pad=0x0123456789ABCDEF),
    },
    "context-forge": {
        **{
            f"{name} may be the system's": tag_check(lambda each, _, name=name: each == name)
            for name in ("r15", "mxcsr")
        },
        "any compartment's tag will do": tag_check(lambda _, tag: tag != NULL),
        "the system sets flags": takes_from_the_system("eflags"),
        "two register keys take turns": replace(
            XOM, context=changed(SealedContext, interrupt=two_register_keys)
        ),
        **{f"a digest without {name}": digest_without(name) for name in ("rbx", "mxcsr")},
        "a second entry while interrupted": replace(
            SGX, context=changed(HiddenContext, enter=lambda *_: None)
        ),
    },
    "memory-forge": {
        "code is not checked": unchecked(lambda _, address: is_code(address)),
        "one line is not checked": unchecked(lambda _, at: is_line_of("master_key")(at)),
        "a MAC of zeros is not checked": unchecked(lambda mac, _: not any(mac)),
        "a MAC without the last byte": mac_of(lambda data: data[:-1]),
        "a MAC without the blocks' order": mac_of(blocks_sorted),
        "a MAC without one bit of the line's number": mac_of(address_bits=~(16 * LINE)),
        "a MAC without one bit of the page's number": mac_of(address_bits=~(8 * PAGE)),
        "a MAC of one byte": with_cipher(XOM, mac=short_mac),
        "code from disk is not checked": with_cipher(SGX, open_page=unchecked_on_disk),
        "a frame may hold any page": holder_check(lambda *_: True),
        "a frame may hold any page of code": holder_check(lambda _, at, __: is_code(at)),
    },
    "memory-replay": {
        **{f"level {n} of the tree is not checked": unchecked_level(n) for n in range(LEVELS)},
        "versions repeat in the MAC": with_cipher(SGX, mac=wrapping_mac),
        "a page's version is not raised": with_memory(SGX, page_in=swap_version_stays),
        "a page can be loaded twice": with_memory(SGX, page_in=loads_twice),
        "the package's page is always taken": with_memory(SGX, page_in=takes_the_package_again),
        "a frame keeps the page that has left": with_memory(SGX, page_out=keeps_the_holder),
        "the system may drop written lines": with_memory(SGX, may_drop_writes=True),
        "a write that fails is forgotten": with_memory(SGX, store=hides_a_failed_store),
    },
}
