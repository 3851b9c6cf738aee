"""The model's rules. With RTM, the same programs check the hardware against them."""

import subprocess

import pytest

from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.model.hooks import L1_SETS, L1_WAYS, ModelError
from pudica.targets.model.process import ModelWatcher
from pudica.targets.model.transaction import ModelSettings
from pudica.targets.tracing.supervisor import Command, Supervisor
from support.keys import seeded_key
from support.services import service_of
from support.tools import program

# The status, and a variable that was 1 before the transaction and is set to 2 in it.
RULES = {
    "commit": "ffffffff 3",
    "explicit_abort": "42000001 1",
    "nested_commit": "ffffffff 3",
    "nested_abort": "7000021 1",
    "system_call": "0 1",
    "fault": "0 1",
    "write_to_constant": "0 1",
    "identify_cpu": "0 1",
    "spin_hint": "0 1",
    "too_deep": "20 1",
    "half_a_cache_set": "ffffffff 2",
    "one_cache_set": "8 1",
    "beyond_the_cache": "8 1",
    "conflict": "6 1",
    "registers": "1 1",  # a general and a vector register, both 1 before the abort
}


def under_model(build_folder, folder, rule):
    argv = [str(program(build_folder, "rtm_rules", "-mrtm")), rule]
    watcher = ModelWatcher(ModelSettings(track_writes=True))
    with (
        (folder / "out").open("w") as out,
        Supervisor(Command(argv, descriptors={1: out.fileno()}), [watcher]) as supervisor,
    ):
        assert supervisor.finished.wait(30)
    watcher.close()
    return (folder / "out").read_text().strip(), supervisor.error


@pytest.mark.parametrize("rule", RULES)
def test_rule_in_the_model(build_folder, folder, rule):
    assert under_model(build_folder, folder, rule) == (RULES[rule], None)


@pytest.mark.needs("rtm")
@pytest.mark.parametrize("rule", RULES)
def test_rule_on_hardware(build_folder, rule):
    output = subprocess.check_output([program(build_folder, "rtm_rules", "-mrtm"), rule], text=True)
    assert output.strip() == RULES[rule]


def test_an_untrusted_instruction_is_a_model_error_and_not_an_abort(build_folder, folder):
    output, error = under_model(build_folder, folder, "untrusted_instruction")
    assert output == ""
    assert isinstance(error, ModelError)
    assert "vpxor" in str(error)


@pytest.mark.needs("aesni")
@pytest.mark.parametrize("splits", [1, 8])
@pytest.mark.parametrize(("back_end", "ways"), [("adx", L1_WAYS), ("ifma", 12)])  # of their CPUs
def test_the_write_set_of_rsa_4096_fits_the_cache_with_room_to_spare(
    folder, splits, back_end, ways
):
    keys, flags = LabKeys.of({"k": seeded_key(4096)}), [f"--back-end={back_end}"]
    service = service_of("pudica-service", keys, folder, modelled=True, splits=splits, flags=flags)
    service.model.track_writes = True
    with service, service.connect() as client:
        client.decrypt("k", (2).to_bytes(512), padding="pkcs1")
    print(f"{service.model.most_lines} lines, {service.model.fullest_set} in the fullest set")
    assert 150 < service.model.most_lines <= L1_SETS * ways // 2
    assert service.model.fullest_set <= ways * 5 // 8


@pytest.mark.needs("aesni")
def test_the_workspace_stack_has_room_to_spare(folder):
    keys = LabKeys.of({"k": seeded_key(1024)})
    with service_of("lab-peapods-nowipe", keys, folder, modelled=True, threads=1) as service:
        with service.connect() as client:
            client.decrypt("k", (2).to_bytes(128), padding="pkcs1")
        stack = service.memory.read(service.workspaces()[0].address, 2048)
    assert 256 < len(stack.lstrip(b"\0")) < 1536
