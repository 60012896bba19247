"""Ties a job's containers to their images' digests, so that a tag which moves does not change a run's program.

A pinned container names `repository@digest`, which every container runtime takes. The names that were written are kept
in a variable: workloads and learned sizes go by them, and a replay looks them up again.
"""

from collections.abc import Mapping
from itertools import chain, repeat

from rebatch.core.job.fields import JobJson, containers_of, drop_variables, set_variables, shared_variables
from rebatch.core.job.images import split_image
from rebatch.core.job.registries import WAVE

PINS = "REBATCH_IMAGES"
"""A word for each container: its image as it was written, with `@` and the digest; or `-` if it was not pinned."""


def images_of(job: JobJson) -> list[str]:
    """The job's different images, as its user named them."""
    return sorted(set(_as_written(job)))


def tags_of(job: JobJson) -> list[str]:
    """The job's different images that it names by no digest, less those that only a tag is sure to pull."""
    return sorted({uri for uri in _uris(job) if "@" not in uri and not _needs_its_tag(uri)})


def pin(job: JobJson, digests: Mapping[str, str]) -> None:
    """Changes `job` in place. `digests` are for some of its `tags_of`."""
    if not digests.keys() & tags_of(job):
        return
    words = []
    for container, uri, written in zip(containers_of(job), _uris(job), _as_written(job), strict=True):
        if "@" not in uri and uri in digests:
            uri = container["imageUri"] = pinned_uri(uri, digests[uri])
        words.append("-" if uri == written else f"{written}@{uri.partition('@')[2]}")
    set_variables(job, {PINS: " ".join(words)})


def unpin(job: JobJson) -> None:
    """Undoes `pin`. A digest that the user wrote stays."""
    for container, written in zip(containers_of(job), _as_written(job), strict=True):
        if written:
            container["imageUri"] = written
    drop_variables(job, [PINS])


def _uris(job: JobJson) -> list[str]:
    return [container.get("imageUri") or "" for container in containers_of(job)]


def _as_written(job: JobJson) -> list[str]:
    """Each container's image. One that was edited in a copy of a pinned job counts as it now stands."""
    recorded = (word.partition("@") for word in chain(shared_variables(job).get(PINS, "").split(), repeat("-")))
    pairs = zip(_uris(job), recorded, strict=False)
    return [written if uri == pinned_uri(written, digest) else uri for uri, (written, _, digest) in pairs]


def pinned_uri(uri: str, digest: str) -> str:
    return uri if _needs_its_tag(uri) else f"{split_image(uri)[0]}@{digest}"


def _needs_its_tag(uri: str) -> bool:
    return uri.startswith(f"{WAVE}/")
