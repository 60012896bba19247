"""A bad night, played through the production service, for pages that have something to show."""

from rebatch.emulators.batch import TaskEnd
from tests.world import HOUR, MINUTE, job, memory_mib, original_index, try_number

POLICY = """
version: 1
defaults:
  breaker: {enabled: false}
profiles:
  - {name: align, match: {labels: {step: align}}, causes: {out_of_memory: {retries: 1}}}
  - {name: call, match: {labels: {step: call}}}
  - {name: qc, match: {labels: {step: qc}}}
  - {name: assemble, match: {labels: {step: assemble}}, limits: {retry_usd_per_run: 0.5}}
"""
IMAGES = {"align": "bwa-mem2:2.2.1", "call": "deepvariant:1.6", "qc": "sample-qc:0.9", "assemble": "spades:4.0"}
TRACEBACK = """Checking 24 contigs
Traceback (most recent call last):
  File "/app/qc.py", line 88, in <module>
    group = header["read_group"]
KeyError: 'read_group'"""


def step_job(step, fate, **options):
    container = {"imageUri": IMAGES[step], "entrypoint": "/run.sh"}
    return job(
        labels={"step": step, "cohort": "winter"},
        variables={"FATE": fate, "API_KEY": "hunter2"},
        task_spec={"runnables": [{"container": container}]},
        **{"memory": 16384, "cpus": 4, "machine": "n2-standard-4", "spot": True, **options},
    )


def outcome(batch_job, position):
    fate = batch_job.task_groups[0].task_spec.environment.variables["FATE"]
    index, first = original_index(batch_job, position), try_number(batch_job) == 1
    if fate == "hungry" and memory_mib(batch_job) < 65536:
        return TaskEnd(137, 25 * MINUTE)
    if fate == "bug" or (fate == "mixed" and index % 97 == 41):
        return TaskEnd(1, 4 * MINUTE, TRACEBACK)
    if fate == "disk" and first:
        return TaskEnd(1, 20 * MINUTE, "OSError: [Errno 28] No space left on device")
    if fate == "mixed" and first and index % 11 == 3:
        return TaskEnd(50001, 9 * MINUTE)
    if fate in ("preempted", "lost") and first:
        return TaskEnd(50001 if fate == "preempted" else 50003, 15 * MINUTE)
    return TaskEnd(0, 3 * HOUR if fate == "long" else 30 * MINUTE)


def play(world, hours=5):
    """Routine trouble every hour, and in the last two a wave of runs that need more memory than they may be given."""
    world.batch.script = outcome
    numbers = iter(range(1040, 9999))

    def submit(step, fate, count=1, **options):
        for _ in range(count):
            world.submit(step_job(step, fate, **options), f"{step}-s{next(numbers)}")

    for left in reversed(range(hours * 2)):
        submit("call", "preempted", 1 + left % 3)
        submit("align", "fine", 2)
        submit("call", "disk" if left % 2 else "lost", left % 3 == 1)
        submit("qc", "bug", 2 * (left in (1, 4)))
        submit("align", "hungry", {3: 5, 2: 9, 1: 4}.get(left, 0))
        submit("assemble", "hungry", 2 * (left == 1), machine="n2-standard-64", cpus=64, memory=60000, spot=False)
        submit("call", "long", 2 * (left < 2))
        if left == 2:
            world.submit(step_job("qc", "mixed", tasks=200), "qc-cohort")
        world.wait(HOUR / 2, sweep_every=15 * MINUTE)
    world.wait(20, sweep_every=HOUR)
