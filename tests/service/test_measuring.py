"""The probe behind the gateway, and in tasks that really run."""

import sys
import time

from rebatch.core.build.cleaning import clean
from rebatch.core.engines.cromwell import COMMAND_FAILED
from rebatch.core.job.fields import runnables_of
from rebatch.core.job.view import Job
from rebatch.core.model.cohort import State
from rebatch.core.model.use import Report
from rebatch.core.submit.shaping import Request
from rebatch.emulators.batch import TaskEnd
from rebatch.files.sheets import read_sheet
from rebatch.service.client.submit import submit
from tests.cromwell.test_exit_codes import cromwell_job
from tests.gateway.clients import engine_behind_gateway
from tests.rules.test_measuring import GIB, MEASURE, SHRINK, first_try, offline
from tests.world import HOUR, MINUTE, job


def until_it_ends(world):
    """For tasks that really run."""
    deadline = time.monotonic() + 120
    while not world.outcomes() and time.monotonic() < deadline:
        time.sleep(0.1)
        world.wait(1, sweep_every=HOUR)


def test_nor_do_they_under_exec(make_world):
    world = make_world(MEASURE)
    world.sweep()
    with engine_behind_gateway(world.deployment) as engine:
        engine.create(offline())
    assert not Job(world.jobs()[0]).has_probe


def test_the_emulator_kills_the_largest_process_and_the_real_probe_tells(make_world):
    world = make_world(MEASURE, execute=True, memory_scale=1 / 64)
    hog = "import os, time; a = b'x' * (80 << 20); time.sleep(0.5 if os.environ['REBATCH_ATTEMPT'] > '1' else 60)"
    started = "until [ -e ../kernel/dev/shm/rebatch-probe/*/peaks ]; do sleep 0.1; done"
    text = f'{started}; {{ "{sys.executable}" -S -c "$HOG"; }} 2>/dev/null || {{ echo "bad input"; exit 3; }}'
    spec = job(machine="", variables={"HOG": hog}, task_spec={"runnables": [{"script": {"text": text}}]})
    submit(world.deployment, Request(job=Job(spec), region=None, gpus=None), "work")
    until_it_ends(world)
    first, retry = world.run().attempts
    assert first.findings[0].verdict.evidence == "exit code 3: the kernel killed a process for lack of memory"
    assert (world.run().state, retry.shape.memory_mib) == (State.SUCCEEDED, 8 * GIB)
    assert retry.use.memory_mib


def test_cromwells_jobs_are_measured_and_shrunk_though_they_name_a_machine(make_world):
    def memory_variable(batch_job):
        return float(runnables_of(batch_job)[0]["environment"]["variables"]["MEM_SIZE"])

    world = make_world(SHRINK)
    world.sweep()
    world.batch.script = lambda *_: TaskEnd(report=Report(memory_mib=1100, cpu_milli=1500))
    with engine_behind_gateway(world.deployment) as engine:
        for shard in range(5):
            engine.create(cromwell_job(), f"shard-{shard}")
        world.wait(3 * MINUTE)
        world.batch.script = first_try(TaskEnd(COMMAND_FAILED))
        engine.create(cromwell_job())
        world.wait(5 * MINUTE)
    first, *_, shrunk, retry = world.jobs()
    assert [memory_variable(each) for each in (first, shrunk, retry)] == [4096, 2048, 4096]
    assert runnables_of(clean(Job(retry))) == runnables_of(first)
    assert world.run().state is State.SUCCEEDED


def test_the_real_probe_runs_beside_a_sheet_and_a_barrier_and_sees_a_shared_vm(make_world, tmp_path):
    world = make_world(MEASURE, execute=True)
    (tmp_path / "sheet.csv").write_text("sample\nA\nB\n")
    meet = "until [ -e ../kernel/dev/shm/*/*-$BATCH_TASK_INDEX-0/shared ]; do sleep 0.1; done"
    runnables = [{"barrier": {}}, {"script": {"text": f"touch {tmp_path}/$ROW_SAMPLE; {meet}"}}]
    spec = job(tasks=2, machine="n2-standard-4", taskCountPerNode="2", task_spec={"runnables": runnables})
    submit(
        world.deployment,
        Request(job=Job(spec), region=None, gpus=None, sheet=read_sheet(tmp_path / "sheet.csv", columns="sample")),
        "work",
    )
    until_it_ends(world)
    use = world.run().attempt(1).use
    assert (world.run().state, use.memory_mib, bool(use.shared_vm_mib)) == (State.SUCCEEDED, {}, True)
    assert (tmp_path / "A").exists() and (tmp_path / "B").exists()
