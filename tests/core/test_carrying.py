"""What a task keeps of the size that it had reached, when its run is continued."""

import pytest
from msgspec.structs import replace

from rebatch.core.decide.new_run import start
from rebatch.core.job.view import Job
from rebatch.core.model.indices import Indices
from rebatch.core.model.job import JobName
from rebatch.core.model.shape import Disk, Shape
from rebatch.core.policy import Policy
from rebatch.core.sizing.carrying import at_size_asked, sizes_reached
from rebatch.core.sizing.shrinking import asked_in
from tests.world import job

PLAIN = Shape(
    machine_type="n2-standard-2",
    cpu_milli=2000,
    memory_mib=8192,
    time_limit_s=600,
    timeouts_s=(60,),
    disks=(Disk("scratch", "pd-ssd", 50),),
    region="us-central1",
)
T4 = replace(PLAIN, machine_type="n1-standard-4", gpus=1, gpu_type="nvidia-tesla-t4", disks=())
TEMPLATE = replace(PLAIN, machine_type="", template="small", disks=())
SHRUNK = replace(PLAIN, machine_type="n2-highcpu-2", memory_mib=2048, asked=asked_in(PLAIN))


def carried(before, reached, base=None):
    """The shape in which a task starts whose first job asked for `before`, and whose last had `reached`."""
    run = start(Job(job() | {"uid": "old"}), JobName("us-central1", "old"), Policy(), 0)
    run.attempts = [replace(run.attempts[0], number=n, shape=shape) for n, shape in enumerate((before, reached), 1)]
    base = base or before
    [shape] = sizes_reached(run, Indices([0]), base, base.as_asked(), Policy().profile_of(run))
    return shape


@pytest.mark.parametrize(
    ("before", "gained"),
    [
        (PLAIN, {"memory_mib": 32768}),
        (PLAIN, {"boot_disk_gb": 120}),
        (PLAIN, {"disks": (Disk("scratch", "pd-ssd", 200),)}),
        (PLAIN, {"time_limit_s": 1200}),
        (PLAIN, {"timeouts_s": (120,)}),
        (T4, {"gpu_type": "nvidia-l4", "machine_type": "g2-standard-4"}),
        (TEMPLATE, {"template": "large"}),
    ],
)
def test_what_it_gained_is_kept_and_is_not_taken_for_what_the_job_asks(before, gained):
    shape = carried(before, replace(before, **gained))
    assert {key: getattr(shape, key) for key in gained} == gained
    assert at_size_asked(shape, before) == before


@pytest.mark.parametrize("asks", [{"memory_mib": 4096}, {"time_limit_s": 300}, {"time_limit_s": 0}])
def test_a_job_that_now_asks_for_less_gets_that(asks):
    shape = carried(PLAIN, replace(PLAIN, **{key: 2 * getattr(PLAIN, key) for key in asks}), replace(PLAIN, **asks))
    assert shape == replace(PLAIN, **asks)


def test_leaving_spot_and_moving_are_not_sizes():
    spot = replace(PLAIN, provisioning="SPOT")
    assert carried(spot, replace(PLAIN, left_spot=True, machine_type="n2d-standard-2", region="us-east5")) == spot


@pytest.mark.parametrize("last", [SHRUNK, PLAIN])
def test_a_task_that_went_back_from_a_learned_size_is_not_shrunk_again(last):
    assert carried(SHRUNK, last) == last
