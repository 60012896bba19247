"""What `submit` finds wrong with a job: faults, for which it refuses the job, and warnings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from rebatch.core.build.shell.wrapper import needs_wrapping
from rebatch.core.build.traits import traits_of
from rebatch.core.diagnosis import checkpoints
from rebatch.core.diagnosis.outputs import Expected
from rebatch.core.errors import BadInput
from rebatch.core.job.fields import (
    MAX_JOB_BYTES,
    MAX_NATIVE_RETRIES,
    MAX_TASK_ENVIRONMENTS,
    SPARE_BYTES,
    JobJson,
    bytes_of,
    containers_of,
    get_path,
    group_of,
    instance_of,
    number,
    runnables_of,
    task_spec_of,
)
from rebatch.core.job.images import SET_ENTRYPOINT, parse_reference
from rebatch.core.job.marks import MAX_LABELS, OUR_LABELS, without_our_labels
from rebatch.core.job.registries import endpoint_for
from rebatch.core.job.rows import INDICES
from rebatch.core.job.shapes import regions_of
from rebatch.core.job.view import Job
from rebatch.core.job.wrapped import carried_indices, is_wrapped
from rebatch.core.machines.machine_types import machine, memory_share_mib
from rebatch.core.machines.placing import place
from rebatch.core.machines.regions import sold_in
from rebatch.core.model.indices import MAX_TASKS, every
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import Cause
from rebatch.core.output_paths import CHECKPOINT
from rebatch.core.policy import Profile
from rebatch.core.sizing.fit import allowed, with_own_gpus
from rebatch.core.sizing.picking import describe_need
from rebatch.core.units import format_mib


def faults(job: JobJson, region: str, gpus: int | None) -> Iterator[str]:
    if len(job.get("taskGroups") or ()) > 1:
        yield f"the job has {len(job['taskGroups'])} task groups, and Batch takes one: submit each as a job of its own"
    if not runnables_of(job):
        yield "the job has nothing to run: add a script or a container under taskGroups[0].taskSpec.runnables"
    for position, runnable in enumerate(runnables_of(job)):
        if not (runnable.get("script") or runnable.get("container") or "barrier" in runnable):
            yield f"runnables[{position}] has nothing to run: give it a script, a container or a barrier"
    yield from _count_faults(job)
    if elsewhere := [other for other in regions_of(job) if other != region]:
        yield f"allowedLocations lie in {elsewhere[0]}, outside {region}: submit it to that region, or change them"
    if gpus is not None and gpus < 0:
        yield f"a job cannot have {gpus} GPUs: give 0 or more"
    if gpus and instance_of(job).get("instanceTemplate"):
        yield "an instance template fixes the job's GPUs: leave the count out, or use an instance policy"
    if len(without_our_labels(get_path(job, "labels"))) >= MAX_LABELS:
        yield f"rebatch's label would take the job past Batch's {MAX_LABELS}: keep at most {MAX_LABELS - 3} labels"
    if is_wrapped(job) and not carried_indices(job):
        yield f"the job is a copy of a partial retry, but {INDICES} does not match it: copy the original job"


def _count_faults(job: JobJson) -> Iterator[str]:
    group, task_spec = group_of(job), task_spec_of(job)
    for owner, key, most in (
        (group, "taskCount", MAX_TASKS),
        (group, "parallelism", None),
        (group, "taskCountPerNode", None),
        (task_spec, "maxRetryCount", MAX_NATIVE_RETRIES),
        *((get_path(task_spec, "computeResource"), key, None) for key in ("cpuMilli", "memoryMib", "bootDiskMib")),
        *((each, "count", None) for each in get_path(instance_of(job), "policy").get("accelerators") or ()),
    ):
        if (value := number(owner, key)) < 0:
            yield f"{key} is {value:,}: it cannot be negative"
        if most and value > most:
            yield f"{key} is {value:,}: Batch takes at most {most:,}"
    environments = len(group.get("taskEnvironments") or ())
    if environments > MAX_TASK_ENVIRONMENTS:
        yield f"Batch takes at most {MAX_TASK_ENVIRONMENTS} taskEnvironments: choose by BATCH_TASK_INDEX instead"
    if environments and number(group, "taskCount") not in (0, environments):
        yield f"taskCount is {group['taskCount']}, but there are {environments} taskEnvironments: make them equal"
    if group.get("schedulingPolicy") == "IN_ORDER" and number(group, "parallelism") > 1:
        yield "an IN_ORDER job runs one task at a time: set parallelism to 1"
    if len(task_spec.get("lifecyclePolicies") or ()) > 1:
        yield "Batch takes one of lifecyclePolicies: merge them"


def shape_warnings(spec: JobJson, shape: Shape, profile: Profile) -> Iterator[str]:
    if shape.template:
        yield from _template_warnings(profile)
        return
    if refusal := _why_refused(shape):
        yield f"{shape.machine_type} {refusal}, so Batch may refuse the job; it stays because the job names it"
    if not allowed(shape.machine_type, profile):
        yield f"the policy does not allow {shape.machine_type}; it stays because the job names it: remove machineType"
    if (platform := profile.machines.min_cpu_platform) and not shape.min_cpu_platform:
        yield f"{shape.machine_type} does not take the policy's CPU platform, {platform}: remove machineType"
    if shape.gpus and not instance_of(spec).get("installGpuDrivers"):
        yield "no GPU drivers are installed on a boot image of your own: if it has none, set installGpuDrivers"
    if (had := memory_share_mib(shape)) >= profile.limits.memory_mib:
        limit = format_mib(profile.limits.memory_mib)
        yield f"a task has {format_mib(had)} and limits.memory is {limit}, so memory cannot grow: raise that limit"


def _template_warnings(profile: Profile) -> Iterator[str]:
    if not any(step.instance_template for step in profile.causes[Cause.OUT_OF_MEMORY].steps):
        yield (
            "an instance template fixes the VM, so no retry can get more memory or disk: "
            "list larger templates under causes.out_of_memory.steps, as instance_template"
        )
    if not profile.machines.on_demand:
        yield "machines.on_demand is false, but the instance template decides that: see that it asks for Spot"


def _why_refused(shape: Shape) -> str:
    """What the catalogue has against the shape's machine, if anything."""
    if not (vm := machine(shape.machine_type)) or shape.flexibility:
        return ""
    if not sold_in(vm.name, shape.region):
        return f"is not known to be sold in {shape.region}"
    placed = place(with_own_gpus(shape), vm)
    return f"{placed} for a task of {describe_need(shape)}" if isinstance(placed, str) else ""


def retry_warnings(job: Job, profile: Profile, registries: Sequence[str]) -> Iterator[str]:
    traits = traits_of(job)
    if traits.why_not_copied:
        yield f"rebatch will not retry or move the job: {traits.why_not_copied}"
        if waited_for := ", ".join(job.prerequisites):
            yield f"if rebatch retries or moves {waited_for}, this job fails: submit it after `rebatch wait` instead"
    elif indivisible := traits.why_indivisible:
        yield f"failed tasks cannot be rerun without the rest: {indivisible}"
    elif bytes_of(job.json) > MAX_JOB_BYTES - SPARE_BYTES:
        yield "the job is so near Batch's 1 MB limit that a retry may pass it: move its script or data to a file"
    if job.carried_indices:
        yield (
            f"the job is a copy of a partial retry: its tasks run as the indices in {INDICES}, "
            "but `show` and {index} in outputs count them from 0; copy the original job instead"
        )
    if len(without_our_labels(job.labels)) > (most := MAX_LABELS - len(OUR_LABELS)):
        yield f"a retry's labels would take the job past Batch's {MAX_LABELS}: keep at most {most} labels"
    if not job.logs_to_cloud:
        yield "logs sent to a PATH cannot be read, so a full disk may pass for a bug: use CLOUD_LOGGING"
    try:
        Expected(job, profile, range(min(job.task_count, MAX_TASK_ENVIRONMENTS)))
    except BadInput as error:
        yield str(error)
    yield from _checkpoint_warnings(job)
    if job.task_count > 1 and not job.is_gang and needs_wrapping(job.json):
        yield from dict.fromkeys(_access_warnings(job.json, registries))


def _checkpoint_warnings(job: Job) -> Iterator[str]:
    if not checkpoints.declared(job):
        return
    tasks = every(min(job.task_count, MAX_TASK_ENVIRONMENTS))
    try:
        prefixes = checkpoints.Checkpoints(job, tasks, job_id="job", uid="uid")
    except BadInput as error:
        yield f"no progress will be seen, as {error}"
        return
    if not job.is_gang and prefixes.shared_with(tasks):
        yield f"tasks share one {CHECKPOINT}, so no checkpoint counts as a task's own: put {{index}} in it"


def _access_warnings(job: JobJson, listed: Sequence[str]) -> Iterator[str]:
    """What a deployment must be given before it can read the entrypoints of this job's images."""
    for container in containers_of(job):
        if container.get("entrypoint"):
            continue
        with suppress(BadInput):  # Docker says as much in the first attempt
            reference = parse_reference(container.get("imageUri") or "")
            endpoint = endpoint_for(reference, listed)
            if not endpoint:
                fix = f"add {reference.registry} to the policy's registries"
            elif endpoint.google:
                fix = "see that its repository is public or among Terraform's image_repositories"
            elif container.get("password"):
                fix = "make the image public"
            else:
                continue
            yield f"a container names no entrypoint, so a partial retry must read its image: {fix}, or {SET_ENTRYPOINT}"
