"""Which hosts may be called to read an image. A job's text chooses among them, and can add none."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from rebatch.core.job.images import DOCKER_HUB, Reference

WAVE = "wave.seqera.io"
"""It assembles an image when its tag is pulled, and by default forgets the digest an hour later."""

_GOOGLE = re.compile(r"[a-z0-9-]+-docker\.pkg\.dev|(?:(?:us|eu|asia|mirror|marketplace)\.)?gcr\.io")
_GOOGLE_STORAGE = ("storage.googleapis.com",)
_SEQERA = (".seqera.io",)

# Each public registry, with the hosts that issue its tokens and serve its files. A leading dot stands for subdomains.
PUBLIC = {
    DOCKER_HUB: (
        ".docker.io",
        ".docker.com",
        "docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com",
    ),
    "community.wave.seqera.io": _SEQERA,
    "ghcr.io": ("pkg-containers.githubusercontent.com",),
    "mcr.microsoft.com": (".data.mcr.microsoft.com",),
    "nvcr.io": (".nvcr.io", "authn.nvidia.com"),
    "public.ecr.aws": ("d2glxqk2uabbnd.cloudfront.net", "d5l0dvt14r5h8.cloudfront.net"),
    "quay.io": (".quay.io", "quayio-production-s3.s3.amazonaws.com"),
    "registry.gitlab.com": ("gitlab.com", "cdn.registry.gitlab-static.net", *_GOOGLE_STORAGE),
    WAVE: _SEQERA,
}


class Endpoint(NamedTuple):
    """Where one registry is, and where it may send its client."""

    host: str
    other_hosts: tuple[str, ...] = ()
    google: bool = False
    """Whether `host`, and no other, is sent the caller's Google token."""
    scheme: str = "https"

    def host_of(self, url: str) -> str:
        """All that stands between the URL's // and its path, so a user name or an odd port makes it another host."""
        host = urlsplit(url).netloc.lower()
        return host.removesuffix(":443") if self.scheme == "https" else host

    def allows(self, url: str) -> bool:
        host = self.host_of(url)
        if not url.startswith(f"{self.scheme}://") or not re.fullmatch(r"[a-z0-9.:-]+", host):
            return False
        return any(host.endswith(each) if each[0] == "." else host == each for each in (self.host, *self.other_hosts))


def endpoint_for(reference: Reference, listed: Sequence[str], emulator: str | None = None) -> Endpoint | None:
    """None if the image's registry is neither built in nor among those `listed` in the policy."""
    registry, allowed = reference.registry.removesuffix(":443"), tuple(host.removesuffix(":443") for host in listed)
    if emulator:
        return Endpoint(emulator.lower(), allowed, scheme="http")
    if _GOOGLE.fullmatch(registry):
        return Endpoint(registry, _GOOGLE_STORAGE + allowed, google=True)
    if registry in PUBLIC:
        return Endpoint("registry-1.docker.io" if registry == DOCKER_HUB else registry, PUBLIC[registry] + allowed)
    return Endpoint(registry, allowed) if registry in allowed else None
