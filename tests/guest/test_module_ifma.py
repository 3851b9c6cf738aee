"""The module's IFMA back end, in a guest whose transactions the model runs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pudica.targets.guest.qemu import Guest
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.mimosa import MIMOSA
from pudica.validators.errors import PudicaError
from support.guests import guest_of
from support.keys import seeded_key
from support.tools import wait_until

WIPE, RETURN = "pudica_pair_wipe_registers", b"\xc3"


@pytest.fixture
def service(folder, monkeypatch, guest_is_built):
    run = Guest.run

    def run_with_ifma(guest, command):
        return run(guest, command.replace("insmod /mimosa.ko", "insmod /mimosa.ko back_end=ifma"))

    monkeypatch.setattr(Guest, "run", run_with_ifma)
    keys = LabKeys.of({f"k{bits}": seeded_key(bits) for bits in (1024, 4096)})
    return guest_of(MIMOSA, keys, folder, splits=4)


def test_results_are_right(service):
    with service, service.connect() as client:
        assert service.details()["back_end"] == "ifma"
        for name, key in service.setup.keys.private.items():
            result = client.private_operation(name, (3).to_bytes(key.key_size // 8))
            public = key.public_key().public_numbers()
            assert pow(int.from_bytes(result), public.e, public.n) == 3


def test_limbs_that_stay_in_the_registers_stop_the_model(service):
    """The vCPU never gets them, so no capture of the guest would show them."""
    with (
        ThreadPoolExecutor(1) as pool,
        pytest.raises(PudicaError, match="the model stopped: a transaction left data in ZMM16"),
        service,
    ):
        (address,) = service._addresses(WIPE).values()
        service.bus.write(address, RETURN)
        service.driver.watch(service.driver._sites)  # a new model, which has not seen the old code
        pool.submit(service.connect().private_operation, "k1024", (3).to_bytes(128))
        wait_until(service.problem)
