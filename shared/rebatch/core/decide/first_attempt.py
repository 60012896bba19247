"""Shapes a job for `rebatch submit`, so that one policy governs first attempts as well as retries."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from rebatch.core.batch import wrapper
from rebatch.core.batch.fields import ensure_path, get_path, instance_of, is_gang, number, task_count_of
from rebatch.core.batch.native_retries import leave_to_batch, take_from_batch, why_left_to_batch, why_unsure_of_a_retry
from rebatch.core.batch.ownership import (
    ATTEMPT_LABEL,
    OPT_IN_LABEL,
    RUN_LABEL,
    left_to_engine,
    opt_in,
    through_exec,
    user_labels,
)
from rebatch.core.batch.probe import has_probe, place_probe, why_no_probe
from rebatch.core.batch.registries import access_warnings
from rebatch.core.batch.reshaping import drop_gpus, reshape
from rebatch.core.batch.retry_job import set_attempt_variables
from rebatch.core.batch.spec import (
    MAX_TASKS_PER_VM,
    RETRIES,
    clean,
    shape_of,
    traits_of,
)
from rebatch.core.batch.status import Job, group_of, task_spec_of
from rebatch.core.batch.v1alpha import record_prerequisites
from rebatch.core.decide.job_checks import (
    faults,
    retry_warnings,
    shape_warnings,
)
from rebatch.core.decide.learning import Learned
from rebatch.core.decide.rejections import mark_picked
from rebatch.core.errors import BadInput
from rebatch.core.machines.machine_types import machine
from rebatch.core.machines.regions import series_of, sold_in
from rebatch.core.model.shape import DEFAULT_REQUEST, Shape
from rebatch.core.model.use import BOOT_DISK
from rebatch.core.policy import Profile, Step
from rebatch.core.sizing.changes import changes
from rebatch.core.sizing.fit import NoFit, allowed, fit, kept_on_its_machine
from rebatch.core.sizing.gpus import most_memory_mib
from rebatch.core.sizing.shrinking import Enough, asked_in, is_shrunk, shrunk
from rebatch.core.sizing.steps import apply_step

_SMALLEST_VM_MILLI = 2_000  # in most families


class Prepared(NamedTuple):
    job: Job
    changes: list[str]
    warnings: list[str]
    """What would later stop a retry, or blind a verdict."""


def prepare(
    job: Job,
    profile: Profile,
    *,
    name: str,
    project: str,
    region: str,
    gpus: int | None = None,
    learned: Learned | None = None,
    observing: bool = False,
    registries: Sequence[str] = (),
) -> Prepared:
    """The job as `submit` would create it. Preparing the result again changes nothing.

    `observing` and `registries` are from the policy that the deployment follows.
    """
    if fault := next(faults(job, region, gpus), None):
        raise BadInput(fault)
    spec = clean(job)
    old = shape_of(spec, region=region)
    request, left = traits_of(job).retry_request, why_left_to_batch(spec, observing=observing)
    # Retries that stay with Batch would be spent at the smaller size.
    unsure = left if request.count else why_unsure_of_a_retry(spec, observing=observing)
    new, of_learning = _learned_shape(spec, old, profile, gpus, learned or Learned(), unsure_of_retry=unsure)
    packing = group_of(spec).get("taskCountPerNode")
    reshape(spec, old, new)
    if packing:  # as the user wrote it, even if it is more than can run at once
        group_of(spec)["taskCountPerNode"] = packing
    if new.machine_type != old.machine_type:
        mark_picked(spec, new, gpu_too=bool(new.gpus) and not _names_gpu_model(job, old))
    _set_drivers(spec, new, gpus)
    (leave_to_batch if left else take_from_batch)(spec, request)
    set_attempt_variables(spec, attempt=1, shape=new, first=spec, picked=bool(traits_of(spec).picked_by_submit))
    record_prerequisites(spec)
    if get_path(spec, "logsPolicy").get("destination") != "PATH":
        ensure_path(spec, "logsPolicy")["destination"] = "CLOUD_LOGGING"
    place_probe(spec, measure=profile.measure)
    spec["labels"] = user_labels(spec)
    opt_in(spec, name=name, project=project)
    warnings = [*shape_warnings(spec, new, profile), *retry_warnings(spec, profile)]
    if task_count_of(spec) > 1 and not is_gang(spec) and wrapper.needs_wrapping(spec):
        warnings += dict.fromkeys(access_warnings(spec, registries))
    if (profile.measure or has_probe(job)) and not has_probe(spec):
        warnings.append(f"the job's tasks will not be measured, as {why_no_probe(spec)}")
    if left and request.count:
        warnings.append(f"maxRetryCount {request.count} stays with Batch, whose retries may reuse a disk, as {left}")
    if engine := left_to_engine(job):
        warnings.append(f"the job bears the marks of {engine}, so it will never be retried: leave that to {engine}")
    return Prepared(spec, [*changes(old, new), *of_learning, *_other_changes(job, spec)], warnings)


def _learned_shape(
    spec: Job, old: Shape, profile: Profile, gpus: int | None, learned: Learned, *, unsure_of_retry: str
) -> tuple[Shape, list[str]]:
    """The first shape with what was learned, and a line that says so. A learned shape remembers what was asked for."""
    shape = plain = _first_shape(spec, old, profile, gpus, 0)
    if old.asked:  # a copy of a job that has a learned size already
        return plain, []
    if learned.more_mib:
        more_mib = min(learned.more_mib, profile.limits.memory_mib, most_memory_mib(plain))
        shape = _first_shape(spec, old, profile, gpus, more_mib)
    elif learned.enough and not plain.template:
        shape = _shrunk(spec, old, plain, learned.enough, profile)
    if shape == plain:
        return plain, []
    shape, source = replace(shape, asked=asked_in(plain)), f"{learned.tasks:,} similar tasks"
    if not is_shrunk(shape):
        return shape, [f"its memory was learned from what {source} needed"]
    if unsure_of_retry:
        return plain, [f"not shrunk to what {source} used, since it must be able to go back, and {unsure_of_retry}"]
    return shape, [f"its size was learned from what {source} used: a task that fails goes back to what the job asks"]


def _shrunk(spec: Job, old: Shape, shape: Shape, enough: Enough, profile: Profile) -> Shape:
    """A machine that the user chose stays, and so does the boot disk of an image whose size is not known."""
    named = old.machine_type and not through_exec(spec)
    stays = named or shape.gpus or shape.reservation or shape.flexibility
    if _own_image(spec):
        enough = replace(enough, disks_gb={name: gb for name, gb in enough.disks_gb.items() if name != BOOT_DISK})
    return shrunk(shape, enough, [each for each in profile.learn.shrink if each == "disk" or not stays], profile)


def _first_shape(spec: Job, old: Shape, profile: Profile, gpus: int | None, learned_mib: int) -> Shape:
    if old.template:
        return old
    shape = _with_gpus(spec, old, profile, gpus)
    if shape.on_demand and not profile.machines.on_demand:
        shape = replace(shape, provisioning="SPOT")
    packed = bool(number(group_of(spec), "taskCountPerNode"))
    if through_exec(spec):
        shape = _instead_of_the_engines_machine(shape, profile)
    if old.machine_type and (shape.gpus, shape.machine_type) == (old.gpus, old.machine_type):
        kept = _on_its_own_machine(shape, profile, learned_mib)
        return shape if packed and kept.tasks_per_vm != shape.tasks_per_vm else kept
    if not (shape.machine_type or shape.gpus or is_gang(spec) or packed):
        sharing = max(1, _SMALLEST_VM_MILLI // shape.cpu_milli)  # as small tasks would on a VM of Batch's choice
        shape = replace(shape, tasks_per_vm=min(sharing, MAX_TASKS_PER_VM, traits_of(spec).parallelism))
    with suppress(NoFit):  # What was learned is a hint, and must not stop a job.
        return fit(replace(shape, memory_mib=max(shape.memory_mib, learned_mib)), profile, keep_packing=packed)
    return fit(shape, profile, keep_packing=packed)


def _instead_of_the_engines_machine(shape: Shape, profile: Profile) -> Shape:
    """An engine's choice of machine gives way if the policy or the region rules it out, and another type serves."""
    name = shape.machine_type
    if name and not (allowed(name, profile) and sold_in(name, shape.region)):
        with suppress(NoFit):
            return fit(shape, profile, avoid=frozenset({series_of(name)}))
    return shape


def _on_its_own_machine(shape: Shape, profile: Profile, learned_mib: int) -> Shape:
    """A machine that the user named stays, even if the catalogue says that it will not do."""
    if shape.flexibility:
        return shape
    learned = replace(shape, memory_mib=max(shape.memory_mib, learned_mib))
    return kept_on_its_machine(learned, profile) or kept_on_its_machine(shape, profile) or shape


def _names_gpu_model(job: Job, shape: Shape) -> bool:
    listed = get_path(instance_of(job), "policy").get("accelerators") or ()
    return bool(shape.gpu_type) or any(each.get("type") for each in listed)


def _with_gpus(spec: Job, shape: Shape, profile: Profile, gpus: int | None) -> Shape:
    listed = get_path(instance_of(spec), "policy").get("accelerators") or ()
    if gpus is None and listed and not any(number(each, "count") for each in listed):
        gpus = 0
    if gpus is None:
        return shape
    vm = machine(shape.machine_type)
    if not gpus:
        return apply_step(shape, Step(gpus=0), profile) if vm and vm.gpus else replace(shape, gpus=0, gpu_type="")
    gpu_type = shape.gpu_type or next((each["type"] for each in listed if each.get("type")), "")
    if shape.machine_type and not (vm or gpu_type):
        raise BadInput(f"rebatch does not know which GPUs {shape.machine_type} takes: name a type under accelerators")
    return replace(shape, gpus=gpus, gpu_type=gpu_type)


def _set_drivers(spec: Job, shape: Shape, gpus: int | None) -> None:
    """A boot image of the user's own may hold its drivers already, and installing over them can fail."""
    if shape.gpus and not _own_image(spec):
        instance_of(spec)["installGpuDrivers"] = True
    elif gpus == 0 and not shape.template:
        drop_gpus(spec)


def _own_image(spec: Job) -> bool:
    image = get_path(instance_of(spec), "policy", "bootDisk").get("image")
    return bool(image) and "batch-" not in str(image)


def _other_changes(before: Job, after: Job) -> Iterator[str]:
    """What a comparison of shapes does not show."""
    was, now = instance_of(before), instance_of(after)
    if bool(was.get("installGpuDrivers")) != bool(now.get("installGpuDrivers")):
        yield f"GPU driver install turned {'on' if now.get('installGpuDrivers') else 'off'}"
    if get_path(was, "policy").get("accelerators") and not get_path(now, "policy").get("accelerators"):
        yield "accelerators removed"
    asked, asks = (get_path(task_spec_of(each), "computeResource") for each in (before, after))
    for key in ("cpuMilli", "memoryMib"):
        if 0 < number(asks, key) < (number(asked, key) or DEFAULT_REQUEST) == DEFAULT_REQUEST:
            yield f"{key} {DEFAULT_REQUEST} → {asks[key]}, which is all that the job's machine has"
    had, has = (number(task_spec_of(each), "maxRetryCount") for each in (before, after))
    if had and not has:
        yield f"maxRetryCount {had} → {RETRIES}: rebatch makes those retries, each on a fresh disk"
    if has and not had:
        yield f"{RETRIES} → maxRetryCount {has}"
    if get_path(before, "logsPolicy").get("destination") != after["logsPolicy"]["destination"]:
        yield "Cloud Logging turned on"
    if has_probe(after) and not has_probe(before):
        yield "a probe added, to measure what each task uses"
    if before.get("notifications") != after["notifications"]:
        yield f"notifications added for {after['notifications'][-1]['pubsubTopic']}"
    if get_path(before, "labels").get(OPT_IN_LABEL) != after["labels"][OPT_IN_LABEL]:
        yield f"label {OPT_IN_LABEL}={after['labels'][OPT_IN_LABEL]} set"
    if get_path(before, "labels").keys() & {RUN_LABEL, ATTEMPT_LABEL}:
        yield "a retry's labels removed, so that this job starts a run of its own"
    if clean(before) != before:
        yield "fields that Batch filled in removed"
