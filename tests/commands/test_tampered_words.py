"""What a writer of data can and cannot do, one change at a time."""

import random
import subprocess
from dataclasses import replace

import pytest

from pudica.attacks import tamper
from pudica.lab.run.plan import make_plan
from pudica.targets.base import Setup
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.keysource import KeySource
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import Request, Status
from pudica.targets.replica.boundaries import Redirect, SteppedInstance
from pudica.targets.replica.instance import Instance
from pudica.targets.replica.layouts import read_layouts
from pudica.targets.replica.requests import KnownRequest, KnownRequests
from pudica.targets.replica.sandbox import StoppedError
from pudica.targets.replica.service import ServiceReplica
from pudica.validators.common.native import native_file
from support.keys import seeded_key
from support.tools import NATIVE, TESTS, assert_refused, compile_c, core_sources, pudica

pytestmark = pytest.mark.needs("aesni")
KEY = seeded_key(1024)


def test_it_is_made_only_where_there_are_transactions():
    targets = make_plan(everything=True).targets
    attacked = {target.name for target in targets if target.variant_for(tamper.ATTACK.needs)}
    assert attacked == {"peapods", "mimosa", "cc-rsa"}
    assert_refused(pudica("run", "--target", "peapods-notsx", "--attack", "tamper"), "applies")


@pytest.mark.parametrize(("below", "crosses"), [(tamper.BELOW, False), (0, True)])
def test_no_flipped_bit_puts_a_block_between_the_two_moduli(below, crosses):
    """One copy would refuse it and the other would not, which looks like a leak."""
    keys = [KeySource(seed=1).rsa("lab", tamper.BITS, each) for each in (tamper.LOW, tamper.HIGH)]
    low, high = (key.public_key().public_numbers().n for key in keys)
    requests = KnownRequests(random.Random(1), *keys, below=below)
    blocks = [make().data for make in (requests.raw, requests.pkcs1) for _ in range(500)]
    flipped = [int.from_bytes(block) ^ 1 << bit for block in blocks for bit in range(1016, 1023)]
    assert any(low <= number < high for number in flipped) == crosses


def instance_of(program, folder):
    replica = ServiceReplica(native_file(program), Setup(LabKeys.of({}), this_machine(), folder))
    instance = Instance(replica, KEY, bytes(range(16)), 8)
    (worker,) = read_layouts(replica.program.path, "/backend_core.c", "pudica_worker")
    return instance, lambda path: replica.program.address_of("workers") + worker.find(path).offset


def before_each_transaction(sandbox, write):
    def transact(registers):
        write()
        return sandbox.model.run(registers)

    sandbox.transact = transact


@pytest.mark.parametrize(
    ("program", "is_broken"), [("lab-peapods-trusting", True), ("pudica-service", False)]
)
def test_statuses_do_not_spell_out_a_prime(program, is_broken, folder):
    """If the key lies just below the plaintext, the unwrap overwrites its modulus with p and q."""
    instance, address = instance_of(program, folder)
    sandbox, alias = instance.sandbox, address("workspace.secret") - 16

    def aim_the_key():
        if (wrapped := sandbox.read_word(address("job.key"))) != alias:
            sandbox.write(alias, sandbox.read(wrapped, 2384))
            sandbox.write(address("job.key"), alias.to_bytes(8, "little"))

    before_each_transaction(sandbox, aim_the_key)
    bound, statuses = 0, set()
    for bit in reversed(range(512, 1024)):
        request = KnownRequest("", Request.RAW, (bound | 1 << bit).to_bytes(128)).packed()
        statuses.add(status := instance.ready.answer(request)[1])
        bound |= (status != Status.BAD_INPUT) << bit
    assert (bound >> 512 == KEY.private_numbers().q) == is_broken
    assert (statuses == {Status.TAMPERED}) != is_broken


def test_an_order_that_is_rewritten_for_all_its_transactions_is_refused(folder):
    instance, address = instance_of("pudica-service", folder)
    questions = KnownRequests(random.Random(1), KEY)
    other = questions.raw().data
    before_each_transaction(
        instance.sandbox, lambda: instance.sandbox.write(address("job.order.input"), other)
    )
    assert instance.ready.answer(questions.signature().packed())[1] == Status.TAMPERED


def test_code_cannot_change_behind_the_models_copy_of_it(folder):
    sandbox = instance_of("pudica-service", folder)[0].sandbox
    step = sandbox.program.address_of("pudica_step")
    sandbox.write(step, sandbox.read(step, 8))
    with pytest.raises(StoppedError, match="cannot write to its code"):
        sandbox.write(step, bytes(8))


def test_what_a_copy_could_not_cover_does_not_change_what_is_compared(folder):
    """Here one byte of the workspace counts as an input, and may happen to equal the copy's."""
    instance, address = instance_of("pudica-service", folder)
    subject, sandbox = SteppedInstance(instance), instance.sandbox
    assert subject.survey(KnownRequests(random.Random(1), KEY).raw())
    key, target = sandbox.read_word(address("job.key")), address("workspace.table")
    boundary, at = subject.boundaries[0], target + 16 - sandbox.program.base

    def with_byte(data, value):
        return data[:at] + bytes([value]) + data[at + 1 :]

    def time_beside(value):
        changed = replace(
            boundary,
            memory=with_byte(boundary.memory, value),
            uncovered=with_byte(boundary.uncovered, 0),
        )
        return subject.run(changed, Redirect(address("job.key"), key, 32, target)).views[0].blocks

    (copied,) = sandbox.read(key + 16, 1)
    assert time_beside(copied) == time_beside(copied ^ 1)


def test_the_module_sees_its_workspace_through_another_mapping(folder):
    (folder / "linux").mkdir()
    (folder / "linux" / "mm.h").write_text(
        "#define PAGE_SIZE 4096ul\n#define PAGE_MASK (-PAGE_SIZE)\n"
        "#define offset_in_page(address) ((unsigned long)(address) % PAGE_SIZE)\n"
    )
    sources = TESTS / "programs" / "aliases.c", NATIVE / "kernel" / "aliases.c"
    subprocess.run(
        [compile_c(folder / "aliases", f"-I{folder}", f"-I{NATIVE}", *sources)], check=True
    )


def test_the_micron_takes_only_its_own_workspaces_and_no_job_within_them(folder):
    keys = LabKeys.of({"lab": KEY})
    runtime = NATIVE / "micron" / "runtime"
    micron = [runtime / name for name in ("secret_memory.c", "system.c", "results.c", "gate.S")]
    sources = [TESTS / "programs" / "micron_lanes.c", NATIVE / "core" / "transaction.S", *micron]
    flags = f"-I{NATIVE}", f"-I{NATIVE / 'core'}", f"-I{runtime}", "-DPUDICA_LAB_NO_TSX"
    program = compile_c(folder / "lanes", *flags, *sources, *core_sources())
    subprocess.run([program], input=keys.unlocked.master + keys.file.keys[0].record(), check=True)
