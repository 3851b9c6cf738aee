"""The modelled processor's mechanisms, and the operating system of XOMOS on top of them."""

import gc
import os
import signal
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile
from iced_x86 import Decoder, Mnemonic

from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.model.instructions import Role, role_of
from pudica.targets.processor.abi import (
    LINE,
    NULL,
    PAGE,
    SAVED,
    CrashError,
    EnclaveTask,
    ViolationError,
)
from pudica.targets.processor.chip import Processor, TrapCause
from pudica.targets.processor.designs import PLAIN, SEV, SEV_ES, SGX, XOM
from pudica.targets.processor.kernel import Kernel
from pudica.targets.processor.package import make_package, private_pages
from pudica.targets.protocol.client import REPLY, Request, Status
from pudica.targets.replica.program import load_program
from pudica.targets.replica.requests import KnownRequest
from pudica.validators.common.native import native_file
from support.keys import seeded_key

DESIGNS = {"plain": PLAIN, "xom": XOM, "sgx": SGX, "sev-es": SEV_ES, "sev": SEV}
PROGRAM = load_program(native_file("lab-enclave"))
CHIP, OTHER_CHIP = seeded_key(2048), seeded_key(2048, 1)
KEYS = [LabKeys.of({"lab": seeded_key(1024, number)}) for number in range(2)]
ENOUGH, MIDWAY = 50_000_000, 300_000


def boot(design=XOM, **changes):
    return Kernel(Processor(replace(design, **changes), PROGRAM, CHIP))


def spawn(kernel, keys=KEYS[0], task=EnclaveTask.FINE, chip=CHIP):
    plain = private_pages(PROGRAM, keys)
    package = make_package(PROGRAM, plain, kernel.processor.design, chip.public_key())
    return kernel.spawn(package, task)


def ask(process):
    request = KnownRequest("", Request.SIGN_PKCS1, os.urandom(16))
    process.requests.append(request.packed())
    return request


def assert_answered(process, request, keys=KEYS[0]):
    assert process.ending is None
    assert request.accepts(keys.private["lab"], process.replies.popleft())


def assert_signs(kernel, process, keys=KEYS[0]):
    request = ask(process)
    kernel.run(process, ENOUGH)
    assert_answered(process, request, keys)


def interrupted(kernel, **options):
    """A signer in mid-operation, with its registers saved, and its request."""
    request = ask(process := spawn(kernel, **options))
    kernel.run(process, MIDWAY)
    kernel.preempt()
    assert process.is_inside
    return process, request


def address_of(symbol):
    return PROGRAM.address_of(symbol)


@pytest.mark.parametrize("name", ["lab-enclave", "lab-enclave-branching", "lab-enclave-spilling"])
def test_the_programs_have_only_instructions_that_the_model_trusts(name):
    with native_file(name).open("rb") as stream:
        elf = ELFFile(stream)
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        functions = [s for s in symbols if s["st_info"]["type"] == "STT_FUNC"]
        assert len(functions) > 40
        for function in functions:
            section = elf.get_section(function["st_shndx"])
            code = section.data()[function["st_value"] - section["sh_addr"] :][
                : function["st_size"]
            ]
            for instruction in (decoder := Decoder(64, code)):
                if instruction.mnemonic == Mnemonic.HLT:
                    decoder.position += 2
                elif instruction.mnemonic != Mnemonic.UD2:
                    assert role_of(instruction) is Role.RUNS, f"{instruction} in {function.name}"


@pytest.mark.parametrize("task", [EnclaveTask.FINE, EnclaveTask.COARSE], ids=lambda task: task.name)
@pytest.mark.parametrize("design", DESIGNS)
def test_it_signs_through_a_cache_and_a_ram_that_are_too_small(design, task):
    kernel = boot(DESIGNS[design], cache_size=8192, private_frames=14)
    assert_signs(kernel, spawn(kernel, task=task))
    assert kernel.pager.page_outs > 0
    assert kernel.costs().l2_misses > 500


@pytest.mark.parametrize("bits", [2048, 3072, 4096])
def test_it_signs_with_longer_keys(bits):
    keys = LabKeys.of({"lab": seeded_key(bits)})
    assert_signs(kernel := boot(), spawn(kernel, keys), keys)


def test_unicorn_alone_gives_the_same_signature_at_the_same_cost():
    counts = []
    for shortcut in (True, False):
        kernel = boot()
        if not shortcut:
            kernel.processor.cache.state.shortcut = 0
        assert_signs(kernel, spawn(kernel))
        counts.append(kernel.costs())
    assert counts[0] == counts[1]


@pytest.mark.parametrize("design", DESIGNS)
def test_the_program_gets_its_memory_only_from_ram(design):
    kernel = boot(DESIGNS[design])
    process, _ = interrupted(kernel)
    kernel.processor.cache.flush()
    for page, mapped in process.space.table.items():
        if PROGRAM.symbols["worker"].holds(page):
            kernel.processor.bus.ram.write(mapped.frame, bytes(PAGE))
    kernel.run(process, ENOUGH)
    statuses = [REPLY.unpack_from(reply)[1] for reply in process.replies]
    assert Status.OK not in statuses
    assert isinstance(process.ending, ViolationError) == (design in ("xom", "sgx"))


@pytest.mark.parametrize("design", ["xom", "sgx", "sev"])
def test_a_program_runs_only_on_the_processor_that_it_was_encrypted_for(design):
    kernel = boot(DESIGNS[design])
    ask(process := spawn(kernel, chip=OTHER_CHIP))
    kernel.run(process, ENOUGH)
    assert "another processor" in str(process.ending)
    assert not process.replies
    assert KEYS[0].unlocked.master not in b"".join(process.package.private.values())


def test_another_programs_ticket_opens_none_of_its_pages():
    kernel = boot()
    one, other = spawn(kernel).package, spawn(kernel).package
    ask(process := kernel.spawn(replace(one, ticket=other.ticket)))
    kernel.run(process, ENOUGH)
    assert "MAC" in str(process.ending)


def test_a_plain_load_gets_no_secure_line():
    kernel = boot()
    interrupted(kernel)
    cache, master = kernel.processor.cache, KEYS[0].unlocked.master
    with pytest.raises(ViolationError, match="another compartment"):
        cache.read(address_of("master_key"), 16)
    cache.flush()
    assert cache.read(address_of("master_key"), 16) not in (master, bytes(16))

    interrupted(kernel := boot(PLAIN))
    kernel.processor.cache.flush()
    assert kernel.processor.cache.read(address_of("master_key"), 16) == master


def test_a_secure_load_takes_no_plain_store():
    kernel = boot()
    assert_signs(kernel, process := spawn(kernel))
    kernel.processor.cache.flush()
    kernel.processor.cache.write(address_of("master_key"), bytes(16))
    ask(process)
    kernel.run(process, ENOUGH)
    assert isinstance(process.ending, ViolationError)


def test_a_sealed_register_fits_only_its_place_and_only_until_the_next_trap():
    kernel = boot()
    process, _ = interrupted(kernel)
    registers = kernel.processor.registers
    assert {registers.xgetid(name) for name in SAVED} == {process.index}
    with pytest.raises(ViolationError):
        registers.read("rax")
    sealed = registers.xenc("rax")
    registers.xdec("rax", sealed, process.index)
    with pytest.raises(ViolationError):
        registers.xdec("rbx", sealed, process.index)
    kernel.run(process, 0)
    kernel.preempt()
    with pytest.raises(ViolationError):
        registers.xdec("rax", sealed, process.index)


def test_a_register_of_the_systems_is_not_resumed_into_a_compartment():
    kernel = boot()
    interrupted(kernel)
    kernel.processor.registers.write("rax", 1)
    with pytest.raises(ViolationError):
        kernel.processor.resume(inside=True)


def test_a_compartments_registers_are_not_resumed_outside_it():
    kernel = boot()
    interrupted(kernel)
    with pytest.raises(ViolationError):
        kernel.processor.resume(inside=False)


@pytest.mark.parametrize("design", ["xom", "sgx", "sev-es"])
def test_the_last_interrupt_cannot_be_resumed_after_the_program_has_left(design):
    kernel = boot(DESIGNS[design])
    process, request = interrupted(kernel)
    cache, size = kernel.processor.cache, process.frame_size
    frame = cache.read(cache.kernel_page, size)
    kernel.run(process, ENOUGH)
    assert_answered(process, request)
    cache.write(cache.kernel_page, frame)
    process.frame_size, process.is_inside, process.is_waiting = size, True, False
    kernel.run(process, 1)
    assert isinstance(process.ending, ViolationError)


@pytest.mark.parametrize("design", ["xom", "sgx"])
def test_a_compartment_is_entered_only_at_a_landing(design):
    kernel = boot(DESIGNS[design])
    assert_signs(kernel, spawn(kernel))
    processor = kernel.processor
    for name in SAVED:
        processor.registers.write(name, 0)
    xentr = PROGRAM.image.index(b"\xf4\x01\x00", address_of("start") - PROGRAM.base)
    processor.registers.write("rip", PROGRAM.base + xentr)
    processor.registers.write("r11", address_of("pudica_step"))
    processor.resume(inside=False)
    with pytest.raises(ViolationError, match="cannot be entered there"):
        processor.run(10)


def test_the_compartments_code_does_not_run_outside_it():
    kernel = boot()
    assert_signs(kernel, spawn(kernel))
    kernel.processor.cache.flush()
    kernel.processor.registers.write("rip", address_of("pudica_step"))
    kernel.processor.resume(inside=False)
    with pytest.raises(CrashError, match="not its own"):
        kernel.processor.run(10)


@pytest.mark.parametrize("design", ["xom", "sgx", "sev-es"])
def test_a_refusal_does_not_leave_the_system_inside_the_compartment(design):
    kernel = boot(DESIGNS[design])
    process, _ = interrupted(kernel)
    processor = kernel.processor
    processor.cache.flush()
    processor.registers.write("rax", 1)
    processor.bus.ram.write(process.space.table[address_of("saved_state")].frame, bytes(LINE))
    with pytest.raises(ViolationError):
        processor.resume(inside=True)
    seen = processor.cache.read(address_of("master_key"), 16, secure=True)
    assert seen != KEYS[0].unlocked.master


def test_a_violation_revokes_the_register_key_as_any_trap_does():
    kernel = boot()
    process, _ = interrupted(kernel)
    processor = kernel.processor
    sealed = processor.registers.xenc("rax")
    kernel.run(process, 1000)
    processor.cache.flush()
    processor.bus.ram.pages.clear()
    with pytest.raises(ViolationError):
        processor.run(1000)
    assert {processor.registers.read(name) for name in SAVED} == {0}
    with pytest.raises(ViolationError):
        processor.registers.xdec("rax", sealed, process.index)


@pytest.mark.parametrize("design", ["sgx", "sev-es"])
def test_hidden_registers_have_one_thread(design):
    kernel = boot(DESIGNS[design])
    process, _ = interrupted(kernel)
    with pytest.raises(ViolationError, match="already has its thread"):
        kernel.processor.xalloc(process.package.ticket, process.space.slot)


def test_ctrl_c_is_not_lost_between_c_and_python():
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    gc.disable()  # Python itself drops one that comes in a finalizer
    try:
        for _ in range(12):
            kernel = boot(cache_size=8192)
            process, _ = interrupted(kernel)
            for _ in range(100):
                ask(process)
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)
                kernel.run(process, ENOUGH)
    finally:
        gc.enable()
        signal.signal(signal.SIGVTALRM, before)


def test_the_key_table_keeps_its_rules():
    kernel = boot(key_table_size=2)
    process, _ = interrupted(kernel)
    processor, slot, other = kernel.processor, process.space.slot, spawn(kernel).package.ticket
    with pytest.raises(ViolationError, match="another compartment"):
        processor.xalloc(other, slot)
    with pytest.raises(ViolationError, match="still points"):
        processor.xrclm(slot)
    processor.xalloc(other, slot + 1)
    with pytest.raises(ViolationError, match="full"):
        processor.xalloc(other, slot + 1)


def test_invalidating_a_key_clears_its_registers_and_reclaiming_it_the_cache():
    kernel = boot()
    process, _ = interrupted(kernel)
    processor = kernel.processor
    processor.xinval(process.index)
    assert {processor.registers.read(name) for name in SAVED} == {0}
    processor.xrclm(process.space.slot)
    # Were the line still there, its tag would refuse this.
    assert processor.cache.read(address_of("master_key"), 16) != KEYS[0].unlocked.master


def test_more_programs_than_keys_take_turns():
    kernel = boot(key_table_size=2)
    processes = [
        spawn(kernel, KEYS[n % 2], (EnclaveTask.FINE, EnclaveTask.COARSE)[n // 2 % 2])
        for n in range(5)
    ]
    requests = [[ask(process), ask(process)] for process in processes]
    for _ in range(100):
        for process in processes:
            kernel.run(process, MIDWAY)
    for number, process in enumerate(processes):
        for request in requests[number]:
            assert_answered(process, request, KEYS[number % 2])
    assert kernel.reclaimed >= 3
    assert sum(bool(process.index) for process in processes) == 2


def test_a_key_is_not_taken_from_a_process_that_is_inside():
    kernel = boot(key_table_size=1)
    first, request = interrupted(kernel)
    waiting = ask(second := spawn(kernel, KEYS[1]))
    kernel.run(second, ENOUGH)
    assert (second.ending, second.index, len(second.replies)) == (None, NULL, 0)
    kernel.run(first, ENOUGH)
    kernel.run(second, ENOUGH)
    assert_answered(first, request)
    assert_answered(second, waiting, KEYS[1])


@pytest.mark.parametrize("design", DESIGNS)
def test_two_programs_are_switched_in_mid_operation(design):
    kernel = boot(DESIGNS[design])
    processes = [spawn(kernel, keys) for keys in KEYS]
    requests = [ask(process) for process in processes]
    for _ in range(30):
        for process in processes:
            kernel.run(process, 50_021)
    for process, request, keys in zip(processes, requests, KEYS, strict=True):
        assert_answered(process, request, keys)
        assert process.traps[TrapCause.INTERRUPT] > 15


@pytest.mark.parametrize("with_macs", [True, False])
def test_paging_moves_a_page_to_another_frame_if_its_macs_go_along(with_macs):
    kernel = boot()
    process, request = interrupted(kernel)
    space, page = process.space, address_of("worker") + PAGE & -PAGE
    frame = space.table[page].frame
    kernel.pager.page_all_out(space)
    assert len(space.disk[page]) == PAGE + PAGE // 8
    assert len(set(space.disk[page][:LINE])) > 64
    if not with_macs:
        space.disk[page] = space.disk[page][:PAGE]
    kernel.run(process, ENOUGH)
    if with_macs:
        assert_answered(process, request)
        assert space.table[page].frame != frame
    else:
        assert isinstance(process.ending, ViolationError)


def test_the_shared_library_is_in_the_clear_and_sees_only_its_arguments():
    kernel = boot()
    one, other = (spawn(kernel, keys, EnclaveTask.COARSE) for keys in KEYS)
    page = address_of("library_send") & -PAGE
    assert one.space.table[page] == other.space.table[page]
    assert page not in {*one.package.private, *one.package.open}
    in_ram = kernel.processor.bus.ram.read(one.space.table[page].frame, 32)
    assert in_ram == PROGRAM.image[page - PROGRAM.base :][:32]

    assert_signs(kernel, other, KEYS[1])
    assert_signs(kernel, one)
    # It now waits in the library, which it called with a signature's leftovers in its registers.
    shown = {name for name in SAVED if kernel.processor.registers.read(name)}
    assert shown == {"rax", "rsp", "rip"}


@pytest.mark.parametrize("size", [0, 7, 47, 5000])
def test_a_size_that_the_library_makes_up_is_refused(size):
    kernel = boot()
    ask(process := spawn(kernel, task=EnclaveTask.COARSE))
    process.requests[0] = process.requests[0].ljust(size, b"\0")[:size]
    kernel.run(process, ENOUGH)
    assert REPLY.unpack(process.replies.popleft())[1] == Status.BAD_REQUEST
    assert_signs(kernel, process)


def test_after_a_fork_both_sign_each_with_a_register_key_of_its_own():
    kernel = boot()
    parent = spawn(kernel, task=EnclaveTask.FORK)
    kernel.run(parent, ENOUGH)
    (child,) = (process for process in kernel.processes if process is not parent)
    requests = {process: ask(process) for process in (parent, child)}
    for _ in range(30):
        for process in requests:
            kernel.run(process, 50_021)
    for process, request in requests.items():
        assert_answered(process, request)
        assert process.traps[TrapCause.INTERRUPT] > 15
    assert parent.space.slot == child.space.slot
    assert parent.index != child.index


def handled(kernel):
    return int.from_bytes(kernel.processor.cache.read(address_of("signals_handled"), 8), "little")


def test_signals_reach_a_handler_in_the_compartment_while_it_signs():
    kernel = boot()
    process, request = interrupted(kernel)
    for _ in range(5):
        kernel.signal(process)
        kernel.run(process, 2000)  # into the handler, which is interrupted too
        assert process.is_in_handler
        kernel.preempt()
        kernel.run(process, 100_000)
    kernel.run(process, ENOUGH)
    assert_answered(process, request)
    assert handled(kernel) == 5


def test_a_handler_changes_a_sealed_register():
    kernel = boot()
    process = spawn(kernel, task=EnclaveTask.FAULTS)
    while process.traps[TrapCause.INVALID_INSTRUCTION] < 2 and not process.ending:
        kernel.run(process, 1)
    while process.is_in_handler or not process.is_inside or process.pending_signals:
        kernel.run(process, 1)
    # It stands after the UD2 now. At the UD2, the next instruction would trap again.
    assert (process.traps[TrapCause.INVALID_INSTRUCTION], handled(kernel)) == (2, 2)
    kernel.run(process, 1)
    assert (process.traps[TrapCause.INVALID_INSTRUCTION], process.ending) == (2, None)


def test_a_replay_that_is_aimed_at_the_handler_makes_it_show_the_registers():
    """XOM has no freshness, so its registers are safe only from a system that leaves RAM alone."""
    kernel = boot()
    process, _ = interrupted(kernel)
    cache, ram = kernel.processor.cache, kernel.processor.bus.ram
    stack, context = PROGRAM.symbols["signal_stack"], PROGRAM.symbols["signal_context"]
    secret = kernel.processor.registers.take_back()[0]

    def run_into(function):
        while not PROGRAM.symbols[function].holds(kernel.processor._file.read("rip")):
            kernel.run(process, 1)

    kernel.signal(process)
    kernel.run(process, 0)
    run_into("pudica_ocb_seal")
    with kernel.processor.bus.tapped() as opened:
        cache.flush()
    for _ in SAVED:
        run_into("pudica_ocb_seal")
        run_into("handle_signal")
    cache.flush()
    # The middle of the handler's array, without the frames around it.
    middle = range(stack.address + stack.size - 1536, stack.address + stack.size - 768, LINE)
    lines = {process.space.table[at & -PAGE].frame + at % PAGE for at in middle}
    bursts = {each.burst for each in opened if each.address in lines}
    for write in (each for each in opened if each.burst in bursts):
        ram.write(write.address, write.data)
    while not handled(kernel):
        kernel.run(process, 1000)
    shown = cache.read(context.address, context.size)
    assert any(value.to_bytes(16, "little") in shown for value in secret.values() if value >> 48)


@pytest.mark.parametrize("when", ["before the handler", "after it"])
def test_the_system_cannot_change_or_undo_a_handlers_context(when):
    kernel = boot()
    process, _ = interrupted(kernel)
    cache, context = kernel.processor.cache, PROGRAM.symbols["signal_context"]
    kernel.signal(process)
    kernel.run(process, 0)
    original = cache.read(context.address, context.size)
    if when == "before the handler":
        cache.write(context.address, bytes([original[0] ^ 1]))
    else:
        while cache.state.owner or not handled(kernel):
            kernel.run(process, 1)
        cache.write(context.address, original)
    kernel.run(process, ENOUGH)
    assert isinstance(process.ending, ViolationError)
    assert not process.replies
