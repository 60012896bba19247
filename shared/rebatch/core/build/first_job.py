"""Builds a run's first job, so that one policy governs first attempts as well as retries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rebatch.core.build.checks import faults, retry_warnings, shape_warnings
from rebatch.core.build.cleaning import clean
from rebatch.core.build.draft import Draft
from rebatch.core.build.native_retries import why_left_to_batch, why_unsure_of_a_retry
from rebatch.core.build.probe import why_no_probe
from rebatch.core.build.reshaping import drop_gpus, install_drivers, reshape
from rebatch.core.engines import left_to_engine
from rebatch.core.errors import BadInput
from rebatch.core.job.continued import CONTINUES
from rebatch.core.job.fields import JobJson, drop_variables, ensure_path, get_path, group_of, set_variables
from rebatch.core.job.marks import ATTEMPT_LABEL, RUN_LABEL, DeploymentId, drop_labels
from rebatch.core.job.shapes import PICKED, REJECTED
from rebatch.core.job.tries import EARLIER_TRIES
from rebatch.core.job.v1alpha import record_prerequisites
from rebatch.core.job.view import Job
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.policy import Profile
from rebatch.core.sizing.carrying import size_reached
from rebatch.core.sizing.changes import changes
from rebatch.core.sizing.first_shape import Learned, first_shape


@dataclass(frozen=True, kw_only=True)
class FirstJob:
    job: Job
    region: str
    changes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """What would later stop a retry, or blind a verdict."""

    def noting(self, *, changes: Iterable[str] = (), warnings: Iterable[str] = ()) -> "FirstJob":
        return replace(self, changes=(*self.changes, *changes), warnings=(*self.warnings, *warnings))


def first_job(
    job: Job,
    profile: Profile,
    deployment: DeploymentId,
    *,
    region: str,
    gpus: int | None = None,
    learned: Learned | None = None,
    sized_like: Run | None = None,
    observing: bool = False,
    registries: Sequence[str] = (),
) -> FirstJob:
    """The user's job as rebatch would create it. Building from the result changes nothing more.

    `sized_like` is the run of an engine's earlier try, whose size it is to keep.
    `observing` and `registries` are from the policy that the deployment follows.
    """
    if fault := next(faults(job.json, region, gpus), None):
        raise BadInput(fault)
    spec = Job(clean(job))
    draft = Draft(spec)
    retries, old = draft.traits.retry_request.count, spec.shape_in(region)
    why_unsure = why_unsure_of_a_retry(spec, draft.traits, observing=observing)
    why_left = why_left_to_batch(spec, why_unsure)
    # Retries that stay with Batch would be spent at a smaller size, if one were learned.
    why_not_shrunk = why_left if retries else why_unsure
    new, of_learning = first_shape(spec, old, profile, gpus, learned or Learned(), unsure_of_retry=why_not_shrunk)
    if sized_like:
        new = size_reached(sized_like, new, profile)

    draft.reshape(old, new)
    _set_vms(draft, spec, old, new, gpus)
    record_prerequisites(draft.json)
    drop_variables(draft.json, [CONTINUES, EARLIER_TRIES])
    if get_path(draft.json, "logsPolicy").get("destination") not in ("PATH", "CLOUD_LOGGING"):
        ensure_path(draft.json, "logsPolicy")["destination"] = "CLOUD_LOGGING"
        draft.changes.append("Cloud Logging turned on")
    draft.finish(new, draft.json, deployment, task_try=1, left_to_batch=bool(why_left), measure=profile.measure)
    if job.retry_mark:
        drop_labels(draft.json, RUN_LABEL, ATTEMPT_LABEL)
        draft.changes.append("a retry's labels removed, so that this job starts a run of its own")
    if spec.json != job.json:
        draft.changes.append("fields that Batch filled in removed")

    built = Job(draft.json)
    warnings = [*shape_warnings(built.json, new, profile), *retry_warnings(built, profile, registries)]
    if (profile.measure or job.has_probe) and not built.has_probe:
        warnings.append(f"the job's tasks will not be measured, as {why_no_probe(built.json)}")
    if why_left and retries:
        warnings.append(f"maxRetryCount {retries} stays with Batch, whose retries may reuse a disk, as {why_left}")
    if engine := left_to_engine(job):
        warnings.append(f"the job bears the marks of {engine}, so it will never be retried: leave that to {engine}")
    changed = (*changes(old, new), *of_learning, *draft.changes)
    return FirstJob(job=built, region=region, changes=changed, warnings=tuple(warnings))


def _set_vms(draft: Draft, spec: Job, old: Shape, new: Shape, gpus: int | None) -> None:
    if spec.tasks_per_node:  # as the user wrote it, even if it is more than can run at once
        group_of(draft.json)["taskCountPerNode"] = group_of(spec.json)["taskCountPerNode"]
    if new.machine_type != old.machine_type:
        _mark_picked(draft.json, new, gpu_too=bool(new.gpus) and not (old.gpu_type or spec.gpu_model_listed))
    if new.gpus and not spec.has_own_image:  # which may hold its drivers already, and installing over them can fail
        draft.changes += install_drivers(draft.json)
    elif gpus == 0 and not new.template:
        draft.changes += drop_gpus(draft.json)


def moved(job: Job, old: Shape, new: Shape) -> Job:
    """A first job that has been built, on another machine or at another site."""
    other = job.edited(reshape, old, new)
    return other.edited(_mark_picked, new, gpu_too=len(job.picked) > 1) if job.picked else other


def _mark_picked(job: JobJson, shape: Shape, *, gpu_too: bool) -> None:
    """Records in a first attempt that its machine type, and perhaps its GPU model, are not the user's choice."""
    set_variables(job, {PICKED: f"{shape.machine_type} {shape.gpu_type}" if gpu_too else shape.machine_type})
    if shape.rejected:
        set_variables(job, {REJECTED: ",".join(shape.rejected)})
