"""The micron's sandbox, and what it refuses at its start."""

import errno
import signal
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import cycle

import pytest

from pudica.attacks import over_read
from pudica.attacks.channel.hostile_system import Relay
from pudica.attacks.channel.lies import SENDTO, Forger, Lie
from pudica.targets.base import Capability, Setup
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.micron import MICRON
from pudica.targets.micron.service import FIRST_LANE_FD, End, Interference, MicronService
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.common.native import native_file
from pudica.validators.errors import PudicaError
from support.keys import seeded_key

pytestmark = pytest.mark.needs("aesni", "memfd_secret")
OPENAT, PKEY_ALLOC, MEMFD_SECRET = 257, 330, 447
ZERO_THEN_ONE = cycle((0, 1))
KEYS = LabKeys.of({"lab": seeded_key(1024)})


@contextmanager
def lied_to(lie, folder, machine=None):
    """Yields the key process, once it has served a round or ended."""
    setup = Setup(KEYS, replace(machine or this_machine(), protection_keys=True), folder)
    # Where the machine has none, the keys come from the model, or else from the liar.
    modelled = not this_machine().protection_keys and lie.call != PKEY_ALLOC
    programs = native_file(f"{MICRON.program}-front"), native_file(MICRON.program)
    service = MicronService(*programs, setup, modelled)
    conditions = Interference(forgers={End.KEY_PROCESS: Forger(lie)})
    with service.intercepted(conditions) as micron, ExitStack() as stack:
        relay = Relay(micron, KEYS, Traffic(service, KEYS), stack)
        key_process = micron.programs[End.KEY_PROCESS]
        try:
            relay.start_up()
            assert relay.play_fair()
        except ConnectionError:
            assert key_process.supervisor.finished.wait(10)
        yield key_process


@pytest.mark.parametrize(
    "change",
    [{"orig_rax": OPENAT}, {"rdi": 2}, {"orig_rax": 0x40000000 | SENDTO}],
    ids=["another call", "another descriptor", "the x32 call"],
)
def test_the_sandbox_kills(folder, change):
    lie = Lie("", SENDTO, lambda _: 0, lambda a: a["rdi"] == FIRST_LANE_FD, spoil=change)
    with lied_to(lie, folder) as key_process:
        assert key_process.supervisor.exit_code == -signal.SIGSYS


@pytest.mark.parametrize(
    ("lie", "cause"),
    [
        (Lie("", PKEY_ALLOC, lambda _: next(ZERO_THEN_ONE), occurrence=None), "protects nothing"),
        (Lie("", MEMFD_SECRET, lambda _: 4, occurrence=2), "no secret file"),
        (Lie("", PKEY_ALLOC, lambda _: -errno.ENOSPC), "--accept-weak-storage"),
        (Lie("", MEMFD_SECRET, lambda _: -errno.ENOSYS), "--accept-weak-storage"),
    ],
)
def test_weaker_storage_is_refused(folder, lie, cause):
    with lied_to(lie, folder) as key_process:
        assert key_process.supervisor.exit_code == 2
        assert cause in key_process.last_words()


@pytest.mark.parametrize("call", [PKEY_ALLOC, MEMFD_SECRET])
def test_weaker_storage_serves_with_a_warning_if_accepted(folder, call):
    machine = replace(this_machine(), memfd_secret=False)
    with lied_to(Lie("", call, lambda _: -errno.EINVAL), folder, machine) as key_process:
        assert key_process.supervisor.exit_code is None
        assert "warning: no " in key_process.last_words()


def test_the_deployed_programs_answer_no_heartbeat(folder):
    setup = Setup(KEYS, this_machine(), folder, frozenset({Capability.HEARTBEAT}))
    with replace(MICRON, lab_program=MICRON.program).start(setup) as service:
        for process in End:
            with service.connect() as client, pytest.raises(PudicaError, match="BAD_REQUEST"):
                over_read._heartbeat(client, process, 0, 16)


def test_a_wrong_master_key_is_refused_at_the_start(folder):
    other = LabKeys.of({"lab": seeded_key(1024)})
    setup = Setup(replace(KEYS, unlocked=other.unlocked), this_machine(), folder)
    with pytest.raises(PudicaError, match="cannot unwrap key 'lab'"), MICRON.start(setup):
        pass
