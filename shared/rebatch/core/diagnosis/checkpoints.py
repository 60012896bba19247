"""The objects that a task writes as it goes, from which a later attempt resumes its work."""

from collections.abc import Iterator

from rebatch.core.diagnosis.declarations import Declarations, Kind
from rebatch.core.diagnosis.output_listing import ListObjects, candidates
from rebatch.core.diagnosis.output_matching import Match, Owners, buckets_of
from rebatch.core.job.view import Job
from rebatch.core.model.indices import Indices, first
from rebatch.core.output_paths import CHECKPOINT, parse_prefix


def declared(job: Job) -> bool:
    return bool(prefixes_of(job))


def prefixes_of(job: Job) -> tuple[str, ...]:
    """As they are written, with their variables unexpanded."""
    return Declarations(job, Kind(CHECKPOINT, parse_prefix)).texts()


class Checkpoints:
    """The prefixes of some tasks of a run, whose first attempt is `job`. Raises BadInput if one cannot be expanded."""

    def __init__(self, job: Job, indices: Indices, *, job_id: str, uid: str) -> None:
        identity = ("BATCH_JOB_ID", job_id), ("BATCH_JOB_UID", uid)
        self._declarations = Declarations(job, Kind(CHECKPOINT, parse_prefix, identity=identity))
        self._indices = indices
        self._own = Owners({index: list(self._declarations.paths(index)) for index in indices})
        self.buckets = buckets_of(self._own.tasks_by_path)

    def newest(self, list_objects: ListObjects) -> dict[int, float]:
        """When each task's newest object was written. One that several prefixes match counts for the best match."""
        prefixes = self._own.tasks_by_path
        found = candidates(prefixes, lambda listing: list_objects(listing._replace(subfolders=True)))
        written = {stored.url: stored.written_at for stored in found}
        owners = self._declarations.with_rivals(self._indices, written)
        depths = {str(prefix).count("/") for prefix in owners.tasks_by_path}
        latest = {
            prefix: written[url]
            for url in sorted(written, key=written.__getitem__)
            for prefix in owners.credited(_matches(owners, url, depths))
        }
        return {
            index: latest[prefix]
            for prefix in sorted(latest, key=latest.__getitem__)
            for index in prefixes.get(prefix, ())
        }

    def shared_with(self, writers: Indices) -> Indices:
        """The tasks that have a prefix in common with another of `writers`."""
        # Tasks that differ only by their index share a prefix all or not at all, so two of them tell.
        owners = self._declarations.with_rivals(self._indices | first(writers, 2), ())
        sharers = (Indices(tasks) & writers for tasks in owners.tasks_by_path.values() if len(tasks) > 1)
        return self._indices & Indices(index for tasks in sharers if len(tasks) > 1 for index in tasks)


def _matches(owners: Owners, url: str, depths: set[int]) -> Iterator[Match]:
    """The prefixes that match the object's own name, or that of a folder that holds it."""
    parts = url.split("/")
    for depth in depths:
        below = len(url) - len(name := "/".join(parts[: depth + 1]))
        yield from (match._replace(taken=match.taken + below) for match in owners.matches(name))
