"""The steps that every job of rebatch's goes through, be it a run's first job or a retry."""

from msgspec.structs import replace

from rebatch.core.build.cleaning import clean
from rebatch.core.build.native_retries import leave_to_batch, take_from_batch
from rebatch.core.build.probe import place_probe
from rebatch.core.build.reshaping import reshape
from rebatch.core.build.traits import traits_of
from rebatch.core.job.fields import JobJson, instance_policy, set_variables
from rebatch.core.job.marks import DeploymentId, opt_in
from rebatch.core.job.shapes import picked_in, shape_of
from rebatch.core.job.v1alpha import flexible_machine_types
from rebatch.core.job.view import Job
from rebatch.core.machines.machine_types import cpu_share_milli, memory_share_mib
from rebatch.core.model.shape import DEFAULT_REQUEST, Shape


class Draft:
    """A job in the making. Its builder calls `reshape`, makes its own edits to `json`, and then calls `finish`."""

    def __init__(self, spec: Job) -> None:
        self.json = clean(spec)
        self.traits = traits_of(spec)
        self.changes: list[str] = []
        """For people: what was done that a comparison of shapes does not show."""

    def reshape(self, old: Shape, new: Shape) -> None:
        self.changes += reshape(self.json, old, new)

    def finish(
        self,
        shape: Shape,
        first: JobJson,
        deployment: DeploymentId,
        *,
        task_try: int,
        left_to_batch: bool,
        measure: bool,
    ) -> None:
        """Settles who retries the job, tells its tasks their size, and opts it in. `first` is the run's first job."""
        self.changes += (leave_to_batch if left_to_batch else take_from_batch)(self.json, self.traits.retry_request)
        cpu_milli, memory_mib = _size_told(self.json, shape, first)
        told = {
            "REBATCH_ATTEMPT": task_try,
            "REBATCH_MEMORY_MIB": memory_mib,
            "REBATCH_CPUS": max(cpu_milli // 1000, 1),
        }
        set_variables(self.json, {name: str(value) for name, value in told.items()})
        self.changes += place_probe(self.json, measure=measure)
        self.changes += opt_in(self.json, deployment)


def _size_told(job: JobJson, shape: Shape, first: JobJson) -> tuple[int, int]:
    """A task's request, or its share of the VM if the run's first job names a machine in place of a request.

    Batch echoes its default request, so that counts as none. Nor does a machine count that `submit` picked.
    """
    cpu_milli, memory_mib = shape.cpu_milli, shape.memory_mib
    named = instance_policy(first).get("machineType") or flexible_machine_types(first)
    if named and not picked_in(first) and shape_of(first).as_asked().memory_mib == DEFAULT_REQUEST:
        vms = [replace(shape, machine_type=name) for name in flexible_machine_types(job)] or [shape]
        memory_mib = min(map(memory_share_mib, vms)) if memory_mib == DEFAULT_REQUEST else memory_mib
        cpu_milli = min(map(cpu_share_milli, vms)) if cpu_milli == DEFAULT_REQUEST else cpu_milli
    return cpu_milli, memory_mib
