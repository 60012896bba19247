"""Names the program that Docker would start from a container's image, so that a wrapper can start it."""

import re

from rebatch.core.errors import BadInput
from rebatch.core.job.fields import JobJson, Part, containers_of, instance_of, instance_policy
from rebatch.core.job.images import Image, ImageRequest, ReadImage
from rebatch.core.job.pins import pinned_uri
from rebatch.core.job.v1alpha import flexible_machine_types
from rebatch.core.machines.machine_types import is_arm

_PLATFORM = re.compile(r"""(?<!\S)--platform(?:=|\s+)['"]?(?:linux/)?(\w+)""")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def lacks_entrypoints(job: JobJson) -> bool:
    """Whether some of the job's containers leave their program to their image."""
    return not all(container.get("entrypoint") for container in containers_of(job))


def name_entrypoints(job: JobJson, read_image: ReadImage) -> list[Image]:
    """Gives each container of `job` that has no entrypoint, in place, the one that Docker would use.

    Returns the images that were read. Raises BadInput, and then has changed nothing.
    """
    bare = [(each, _request(job, each)) for each in containers_of(job) if not each.get("entrypoint")]
    images = {request: read_image(request) for request in dict.fromkeys(request for _, request in bare)}
    named = [(container, _program(container, request.uri, images[request])) for container, request in bare]
    for container, fields in named:
        container.update(fields)
    return list(images.values())


def _program(container: Part, uri: str, image: Image) -> Part:
    """As in Docker, the container's `commands` replace the image's Cmd, and follow its Entrypoint.

    The container is tied to the digest that was read, since its tag may move to an image with another entrypoint.
    """
    entrypoint = () if image.entrypoint == ("",) else image.entrypoint
    program, *arguments = [*entrypoint, *(container.get("commands") or image.cmd)] or [""]
    if not program:
        raise BadInput(f"neither {uri} nor its container names a program: set the container's `entrypoint`")
    return {"imageUri": pinned_uri(uri, image.digest), "entrypoint": program, "commands": arguments}


def _request(job: JobJson, container: Part) -> ImageRequest:
    uri = container.get("imageUri") or ""
    if platform := _PLATFORM.search(container.get("options") or ""):
        return ImageRequest(uri, (_ARCHITECTURES.get(platform[1], platform[1]),))
    if instance_of(job).get("instanceTemplate"):
        return ImageRequest(uri, ("amd64", "arm64"))
    machine_types = flexible_machine_types(job) or [instance_policy(job).get("machineType") or ""]
    return ImageRequest(uri, tuple(sorted({"arm64" if is_arm(name) else "amd64" for name in machine_types})))
