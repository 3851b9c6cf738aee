"""The C core by itself, plain and under ASan and UBSan."""

import subprocess

import pytest
from elftools.elf.elffile import ELFFile
from iced_x86 import Decoder

from pudica.targets.keys.keyfile import keyring_records
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.model.instructions import Role, role_of
from pudica.targets.model.process import ModelWatcher
from pudica.targets.model.transaction import ModelSettings
from pudica.targets.tracing.supervisor import Command, Supervisor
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


SIZES = [1024, 2048, 3072, 4096]
SOURCES = [f"-I{NATIVE}", TESTS / "programs" / "core_test.c", *core_sources()]
NATIVE_BACK_ENDS = [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("adx", "ifma")]


def given_keys(folder, bits):
    keys = LabKeys.of({"a": seeded_key(bits), "b": seeded_key(bits, 1, p_smaller=True)})
    (folder / "given").write_bytes(keys.unlocked.master + keyring_records(keys.file))
    return folder / "given"


@pytest.fixture(params=["plain", "sanitized"])
def run_check(request, build_folder, folder):
    flags = SANITIZERS if request.param == "sanitized" else []
    driver = compile_c(build_folder / f"core-{request.param}", *flags, *SOURCES)

    def run(check, bits, back_end):
        argv = [driver, check, given_keys(folder, bits), back_end]
        result = subprocess.run(argv, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")

    return run


@pytest.mark.parametrize("back_end", NATIVE_BACK_ENDS)
@pytest.mark.parametrize("bits", SIZES)
@pytest.mark.parametrize("check", CHECKS)
def test_core(run_check, check, bits, back_end):
    run_check(check, bits, back_end)


@pytest.mark.parametrize("check", CHECKS)
def test_core_on_portable_arithmetic(run_check, check):
    run_check(check, 1024, "portable")


@pytest.mark.parametrize("back_end", NATIVE_BACK_ENDS)
@pytest.mark.parametrize("bits", SIZES)
def test_products_are_those_of_the_portable_arithmetic(run_check, bits, back_end):
    run_check(f"{back_end}_agrees", bits, back_end)


# The aliases are refused before a back end is looked at.
@pytest.mark.parametrize("check", sorted({*CHECKS, "ifma_agrees"} - {"aliases_are_refused"}))
@pytest.mark.parametrize("bits", SIZES)
def test_ifma_in_the_model(build_folder, folder, check, bits):
    flags = ["-DMODELLED", "-mrtm", "-fno-tree-loop-distribute-patterns"]  # no calls of memset
    driver = compile_c(build_folder / "core-modelled", *flags, *SOURCES)
    argv = [str(driver), check, str(given_keys(folder, bits)), "ifma"]
    watcher = ModelWatcher(ModelSettings())
    with (
        (folder / "errors").open("w") as errors,
        Supervisor(Command(argv, descriptors={2: errors.fileno()}), [watcher]) as supervisor,
    ):
        assert supervisor.finished.wait(300)
    watcher.close()
    said = (folder / "errors").read_text()
    assert (supervisor.error, supervisor.exit_code, said) == (None, 0, "")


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
    deepest = {"pudica_adx_square", "pudica_portable_reduce", "pudica_ifma_sqr_4096", "pudica_hmac"}
    assert deepest <= set(reached.values())
