"""The seventh promise: no surprise bill. Every figure is of what Batch really ran, at list price."""

from msgspec.structs import replace

from rebatch.core.machines.machine_types import usd_per_task_hour
from tests.simulation.promises import NO_SURPRISE, require

FREE_USD, TIMES_THE_WORK, ON_DEMAND_USD_PER_HOUR = 200, 3, 1
OUTLASTED = "over the bound, because a retry lasted over twice as long as the attempt before it"


def check_bills(kernel, promises):
    """Call it once every job has ended."""
    for run in promises.runs.values():
        for job in run.jobs[1:]:
            _machine_is_no_dearer(kernel, run.jobs[0], job)
        replays = [count for count, _ in run.replays]
        for start, stop in zip([1, *replays], [*replays, None], strict=True):
            _losses_are_bounded(kernel, run, run.jobs[start:stop])


def _machine_is_no_dearer(kernel, first, job):
    asked, got = first.vm, job.vm
    same_gpus = got.gpus <= asked.gpus and got.gpu_type in ("", asked.gpu_type)
    require(same_gpus, NO_SURPRISE, job.name.id, "has", got.gpus, got.gpu_type, "for", asked.gpus, asked.gpu_type)
    kernel.seen["retry on a GPU"] += bool(got.gpus)
    if asked.spot and not got.spot:
        added = usd_per_task_hour(got) - usd_per_task_hour(replace(got, provisioning="SPOT"))
        require(added <= ON_DEMAND_USD_PER_HOUR, NO_SURPRISE, job.name.id, f"left Spot for ${added:.2f} an hour")
        kernel.seen["retry that left Spot"] += 1


def _losses_are_bounded(kernel, run, retries):
    """`retries` are those between one replay and the next."""
    lost = [(job, index) for job in retries if job.larger for index in job.tasks - job.forced if job.lost(index)]
    lost_usd = sum(job.usd(index) for job, index in lost)
    work = [(job, i) for job in run.jobs for i in job.indices if not _earlier_runs(run, job, i) or job.useful(i)]
    most_usd = FREE_USD + TIMES_THE_WORK * sum(job.usd(index) for job, index in work)
    kernel.seen["larger retries lose over $100"] += lost_usd > 100
    if lost_usd <= most_usd:
        return
    outlasted = any(_outlasted(run, job, index) for job, index in lost)
    require(outlasted, NO_SURPRISE, run.id, f"lost ${lost_usd:,.0f} on larger retries, and may lose ${most_usd:,.0f}")
    kernel.count(OUTLASTED, run.id)


def _earlier_runs(run, job, index):
    """How long the task ran in each job before this one. A job that was moved out of the queue is no attempt of it."""
    return [each.seconds(index) for each in run.jobs[: run.jobs.index(job)] if each.tries[index]]


def _outlasted(run, job, index):
    before = _earlier_runs(run, job, index)
    return not before or job.seconds(index) > 2 * before[-1] + 1
