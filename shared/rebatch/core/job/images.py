"""Container images: what their names mean, and what a registry says of one."""

import re
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from rebatch.core.errors import BadInput
from rebatch.core.text import visible

DOCKER_HUB = "docker.io"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
SET_ENTRYPOINT = "set the container's `entrypoint` to the image's own"

_HOST = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?")
_COMPONENT = re.compile(r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_MAX_NAME = 500


class Reference(NamedTuple):
    """An image's name in full."""

    registry: str
    repository: str
    version: str
    """A tag or a digest."""


class ImageRequest(NamedTuple):
    uri: str
    architectures: tuple[str, ...]
    """Those that the job's VMs may have."""


class Image(Struct, frozen=True):
    """What a registry says of an image."""

    digest: str
    entrypoint: tuple[str, ...] = ()
    cmd: tuple[str, ...] = ()
    variable_names: tuple[str, ...] = ()


ReadImage = Callable[[ImageRequest], Image]


class ImageNotRead(BadInput):
    """No registry was asked, so nothing is known against the image."""


class ImageUnusable(BadInput):
    """A part of the job cannot be rerun, for a reason that lies with an image or its registry."""


def image_unknown(request: ImageRequest) -> Image:
    """The `ReadImage` of a caller that has no registry to ask."""
    raise ImageNotRead(f"a container names no entrypoint, and its image has not been read: {SET_ENTRYPOINT}")


def split_image(uri: str) -> tuple[str, str]:
    """An image's repository, and what follows it: ":tag", "@digest", both or nothing."""
    path, slash, last = uri.partition("@")[0].rpartition("/")
    repository = path + slash + last.partition(":")[0]
    return repository, uri[len(repository) :]


def parse_reference(uri: str) -> Reference:
    """By Docker's rules, so `python` is docker.io/library/python:latest. Raises BadInput."""
    name, suffix = split_image(uri[:_MAX_NAME])
    tag, at, digest = suffix.partition("@")
    first, slash, rest = name.partition("/")
    has_host = slash and ("." in first or ":" in first or first == "localhost")
    registry, repository = (first.lower(), rest) if has_host else (DOCKER_HUB, name)
    if registry in (DOCKER_HUB, "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com"):
        registry, repository = DOCKER_HUB, repository if "/" in repository else f"library/{repository}"
    if not (
        len(uri) <= _MAX_NAME
        and _HOST.fullmatch(registry)
        and all(map(_COMPONENT.fullmatch, repository.split("/")))
        and (not tag or _TAG.fullmatch(tag[1:]))
        and (not at or DIGEST.fullmatch(digest))
    ):
        raise BadInput(f"{visible(uri[:100])!r} is not an image's name: write it as HOST/PATH:TAG")
    return Reference(registry, repository, digest or tag[1:] or "latest")
