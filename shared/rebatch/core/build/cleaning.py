"""Takes from a job what Batch filled in."""

from copy import deepcopy

from rebatch.core.build import identity
from rebatch.core.job.fields import MAX_PARALLELISM, JobJson, get_path, group_of, put
from rebatch.core.job.marks import BATCH_LABELS
from rebatch.core.job.shapes import locations_asked
from rebatch.core.job.view import Job

_OUTPUT_ONLY = ("name", "uid", "status", "createTime", "updateTime")


def clean(job: Job) -> JobJson:
    """A copy of the job as it could be submitted again. The service account stays, even if Batch chose it."""
    spec = deepcopy({key: value for key, value in job.json.items() if key not in _OUTPUT_ONLY})
    for owner in (spec, get_path(spec, "allocationPolicy")):
        labels = get_path(owner, "labels")
        put(owner, "labels", {key: value for key, value in labels.items() if key not in BATCH_LABELS})
    identity.forget(spec)
    group = group_of(spec)
    group.pop("name", None)
    if job.uid and not job.in_order and job.parallelism == min(job.task_count, MAX_PARALLELISM):
        group.pop("parallelism", None)
    if locations := locations_asked(job.json):
        spec["allocationPolicy"]["location"]["allowedLocations"] = locations
    return spec
