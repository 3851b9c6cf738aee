"""The C core by itself, plain and under ASan and UBSan."""

import subprocess

import pytest
from elftools.elf.elffile import ELFFile
from iced_x86 import Decoder

from pudica.targets.keys.keyfile import keyring_records
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.model.instructions import Role, role_of
from pudica.validators.common.native import native_file
from support.keys import seeded_key
from support.tools import NATIVE, SANITIZERS, TESTS, compile_c, core_sources

pytestmark = pytest.mark.needs("aesni")

CHECKS = [
    "splits_agree",
    "altered_key",
    "altered_state",
    "misplaced_state",
    "aliases_are_refused",
    "keys_are_never_reused",
    "blinding",
    "fault_is_withheld",
    "retries",
]


@pytest.fixture(params=["plain", "sanitized"])
def run_check(request, build_folder, folder):
    flags = SANITIZERS if request.param == "sanitized" else []
    sources = [TESTS / "programs" / "core_test.c", *core_sources()]
    driver = compile_c(build_folder / f"core-{request.param}", f"-I{NATIVE}", *flags, *sources)

    def run(check, bits):
        keys = LabKeys.of({"a": seeded_key(bits), "b": seeded_key(bits, 1, p_smaller=True)})
        (folder / "given").write_bytes(keys.unlocked.master + keyring_records(keys.file))
        result = subprocess.run([driver, check, folder / "given"], capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")

    return run


@pytest.mark.parametrize("bits", [1024, 2048, 3072, 4096])
@pytest.mark.parametrize("check", CHECKS)
def test_core(run_check, check, bits):
    run_check(check, bits)


@pytest.mark.needs("adx")
def test_the_two_arithmetics_agree(run_check):
    run_check("back_ends_agree", 1024)


def test_a_transaction_reaches_only_the_core_and_only_instructions_that_the_model_trusts():
    with native_file("pudica-service").open("rb") as stream:
        elf = ELFFile(stream)
        text = elf.get_section_by_name(".text")
        code, base = text.data(), text["sh_addr"]
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        functions = {s["st_value"]: s for s in symbols if s["st_info"]["type"] == "STT_FUNC"}
    waiting = [address for address, s in functions.items() if s.name == "pudica_step"]
    reached = {}
    while waiting:
        start = waiting.pop()
        assert start in functions, "a call leaves the program"
        reached[start], size = functions[start].name, functions[start]["st_size"]
        for instruction in Decoder(64, code[start - base :][:size], ip=start):
            assert role_of(instruction) is Role.RUNS, f"{instruction} in {reached[start]}"
            assert not (instruction.is_call_near_indirect or instruction.is_jmp_near_indirect)
            target = instruction.near_branch_target
            if target and not start <= target < start + size and target not in reached:
                waiting.append(target)
    assert {"pudica_adx_square", "pudica_portable_reduce", "pudica_hmac"} <= set(reached.values())
