"""A replica runs the back end that it is given, and the lab can tell from the trace."""

import random

import pytest

from pudica.attacks.tamper.changes import Changes
from pudica.targets.base import Setup
from pudica.targets.host.machine import BackEnd, this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.keys.wrapping import KEY_SIZES
from pudica.targets.model.hooks import ModelError
from pudica.targets.model.recorder import MAX_PRODUCTS
from pudica.targets.replica.boundaries import SteppedInstance
from pudica.targets.replica.instance import Instance
from pudica.targets.replica.kernels import KernelLog
from pudica.targets.replica.requests import KnownRequests
from pudica.targets.replica.service import ServiceReplica
from pudica.validators.common.native import native_file
from pudica.validators.search.remainders import Remainders
from pudica.validators.traces.dependence import MIN_PRODUCTS, RSA_KEY, differing_state
from support.keys import seeded_key

KEY, OTHER_KEY = seeded_key(1024), seeded_key(1024, 1)
REQUEST = KnownRequests(random.Random(1), KEY, OTHER_KEY).raw()


def instance_of(folder, back_end, program="pudica-service", key=KEY, record=True):
    replica = ServiceReplica(native_file(program), Setup(LabKeys.of({}), this_machine(), folder))
    return Instance(replica, key, bytes(16), 2, back_end=back_end, record=record)


def recording_of(instance):
    assert instance.ask(REQUEST, shown=REQUEST.answer(KEY)).is_right
    return instance.take_recording("")


@pytest.mark.parametrize("chosen", [*BackEnd, None])
def test_only_the_back_end_that_ran_counts_as_checked(chosen, folder):
    instance = instance_of(folder, chosen)
    trace = recording_of(instance).trace
    for claimed in BackEnd:
        kernels = KernelLog(instance.sandbox.program, claimed)
        with pytest.raises(ModelError, match="never ran"):
            kernels.require(every_kernel=False)
        kernels.add(trace)
        if claimed is (chosen or BackEnd.IFMA):
            kernels.require(every_kernel=False)
        else:
            with pytest.raises(ModelError, match="ran in place of"):
                kernels.require(every_kernel=False)


def test_one_size_does_not_stand_for_the_kernels_of_the_others(folder):
    instance = instance_of(folder, BackEnd.IFMA)
    kernels = KernelLog(instance.sandbox.program, BackEnd.IFMA)
    kernels.add(recording_of(instance).trace)
    with pytest.raises(ModelError, match="_2048 never ran"):
        kernels.require(every_kernel=True)


@pytest.mark.parametrize("back_end", BackEnd)
@pytest.mark.parametrize("program", ["pudica-service", "lab-peapods-nowipe"])
def test_a_missing_wipe_shows_on_each(program, back_end, folder):
    instances = (instance_of(folder, back_end, program, key) for key in (KEY, OTHER_KEY))
    found = differing_state(*map(recording_of, instances), RSA_KEY)
    assert bool(found) == program.endswith("nowipe")


@pytest.mark.parametrize("back_end", BackEnd)
def test_tamper_switches_to_each_other_back_end_and_to_none(back_end, folder):
    instance = instance_of(folder, back_end, record=False)
    stepped = SteppedInstance(instance)
    assert stepped.survey(REQUEST)
    switch, *_ = (each for name, each in instance.ready.tamperings.items() if "back end" in name)
    for boundary in stepped.boundaries:
        writes = (change.made_for(0) for change in Changes(instance, [[boundary]]).of_values())
        tried = {
            int.from_bytes(w.value[:4], "little") for w in writes if w.address == switch.address
        }
        assert tried >= {0, 1, 2, 3, 256 + back_end.number, (1 << 32) - 1}


@pytest.mark.parametrize("bits", KEY_SIZES)
def test_the_long_run_knows_a_half_result_as_ifma_holds_it(bits, folder):
    key = seeded_key(bits)
    instance = instance_of(folder, BackEnd.IFMA, "lab-peapods-nowipe", key, record=False)
    request = KnownRequests(random.Random(1), key).raw()
    assert instance.ask(request).is_right
    ((address, layout),) = instance.ready.workspaces.items()
    # The check of the result leaves two pairs there: its power, and itself in Montgomery form.
    state = layout.find("state")
    pairs = instance.sandbox.read(address + state.offset, state.size)
    search = Remainders(key.private_numbers(), "k")
    assert not list(search.search(pairs))
    search.add_operation(int.from_bytes(request.data), int.from_bytes(request.plain))
    assert [found.part.partition(",")[0] for found in search.search(pairs)] == [
        f"{what} modulo {prime}"
        for what in ("an input", "a result in Montgomery form")
        for prime in "pq"
    ]


@pytest.mark.parametrize("back_end", [BackEnd.IFMA, BackEnd.ADX])
@pytest.mark.parametrize("bits", KEY_SIZES)
def test_the_sample_of_products_spans_a_whole_operation(bits, back_end, folder):
    instance = instance_of(folder, back_end, key=(key := seeded_key(bits)))
    assert instance.ask(KnownRequests(random.Random(1), key).raw()).is_right
    assert 1.5 * MIN_PRODUCTS < len(instance.take_recording("").products) < MAX_PRODUCTS
