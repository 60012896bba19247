"""What the scenarios ask of a `World`, in few words."""

from google.api_core import exceptions

from rebatch.core.machines.machine_types import family_of
from rebatch.core.model.indices import format_indices
from rebatch.emulators.batch import TaskEnd, Wait
from tests.world import job, original_index, try_number

JAVA_OOM = 'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space'
NO_ZONE = "No zone supports all of the provided instance templates."


def machine_of(batch_job):
    return batch_job.allocation_policy.instances[0].policy.machine_type


def reject(world, families, how):
    """As a zone would that lacks these families, though the catalogue has them for its region."""
    if how == "by failing the job":
        rejected = Wait(5, fatal=NO_ZONE, code="CODE_GCE_INVALID_FIELD_VALUE")
        world.batch.queue = lambda each: rejected if family_of(machine_of(each)) in families else Wait()
        return
    create = world.batch.create

    def refusing(parent, job_id, batch_job, *args, **kwargs):
        if family_of(name := machine_of(batch_job)) in families:
            raise exceptions.InvalidArgument(f"machine type {name} is not available in any of the allowed zones")
        return create(parent, job_id, batch_job, *args, **kwargs)

    world.batch.create = refusing


def exits(*codes, seconds=60, log=""):
    """A script whose tasks exit with these codes on their first tries, and with 0 after."""
    return lambda batch_job, _: TaskEnd((*codes, 0)[min(try_number(batch_job) - 1, len(codes))], seconds, log)


def first_try(outcomes, *, others=None):
    """A script in which these indices end so on their first try. `others` is the first try of the rest."""

    def script(batch_job, position):
        if try_number(batch_job) > 1:
            return TaskEnd()
        return outcomes.get(original_index(batch_job, position), others or TaskEnd())

    return script


def quiet_job(**options):
    """A job that announces only its end, for scenarios with thousands."""
    spec = job(**options)
    topic = spec["notifications"][0]["pubsubTopic"]
    messages = [{"type": "JOB_STATE_CHANGED", "newJobState": state} for state in ("FAILED", "SUCCEEDED")]
    return spec | {"notifications": [{"pubsubTopic": topic, "message": message} for message in messages]}


def end_unnoticed(world, seconds=120):
    """Lets Batch run on while nothing is delivered."""
    world.now += seconds
    world.batch.advance()


def plan_only(world):
    """Lets the job end and `on_event` decide, and returns the messages that `resubmit` has not yet had."""
    end_unnoticed(world)
    for body in world.take("events"):
        world.push("events", body)
    return world.take("resubmit")


def memories(world):
    return [int(j["taskGroups"][0]["taskSpec"]["computeResource"]["memoryMib"]) for j in world.jobs()]


def instances(world):
    return [j["allocationPolicy"]["instances"][0]["policy"] for j in world.jobs()]


def regions(world):
    return [j["name"].split("/")[3] for j in world.jobs()]


def attempts(run):
    return [format_indices(attempt.indices) for attempt in run.attempts if attempt.seen]


def states(run):
    """{state: indices}"""
    found = {}
    for cohort in run.cohorts:
        found[cohort.state] = found[cohort.state] | cohort.indices if cohort.state in found else cohort.indices
    return {state.value: format_indices(indices) for state, indices in found.items()}


def reason(run, index=0):
    return next(str(cohort.hold or cohort.reason) for cohort in run.cohorts if index in cohort.indices)


def most_at_once(world):
    edges = [(e.start, 1) for e in world.batch.executions] + [(e.end, -1) for e in world.batch.executions if e.end]
    running = most = 0
    for _, step in sorted(edges):
        running += step
        most = max(most, running)
    return most
