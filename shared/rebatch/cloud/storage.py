"""Cloud Storage: the spec of each run that has had a failure, listings of users' outputs, and engines' scripts."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials

from rebatch.cloud.calls import SHORT_RETRY, calling
from rebatch.cloud.errors import NewerFormat
from rebatch.cloud.settings import Settings
from rebatch.core.diagnosis.output_listing import Listing, StoredObject
from rebatch.core.job.fields import JobJson
from rebatch.core.job.view import Job
from rebatch.core.units import MIB

SPEC_FORMAT = 1

_SPECS = "specs/"
_SPEC_NAME = re.compile(rf"{_SPECS}(\w[\w-]*)\.json")


class StoredSpec(NamedTuple):
    run_id: str
    stored_at: float


class _StoredSpec(msgspec.Struct):
    format: int
    job: JobJson = {}


def encode_spec(job: Job) -> bytes:
    return msgspec.json.encode(_StoredSpec(SPEC_FORMAT, job.json))


def decode_spec(data: bytes) -> Job | None:
    """None if it is damaged, and so of no more use than if it were absent."""
    try:
        stored = msgspec.json.decode(data, type=_StoredSpec)
    except msgspec.DecodeError:
        return None
    if stored.format > SPEC_FORMAT:
        raise NewerFormat(f"a stored spec has format {stored.format}: upgrade rebatch")
    stored.job.pop("readThroughV1", None)  # which some stored specs hold, and is no field of Batch's
    return Job(stored.job) if stored.job else None


class Storage:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def _client(self) -> Any:
        from google.cloud.storage import Client  # most events need no storage, and it is slow to import

        if host := self._settings.emulator("Storage"):
            endpoint = {"api_endpoint": host if "://" in host else f"http://{host}"}
            return Client(self._settings.project, AnonymousCredentials(), client_options=endpoint)
        return Client(self._settings.project, self._settings.credentials)

    def put_spec(self, run_id: str, job: Job) -> None:
        """Stores the spec, unless it is already stored. A run's spec never changes."""
        blob = self._spec(run_id)
        with calling("Storage"), suppress(exceptions.PreconditionFailed):
            try:
                blob.upload_from_string(encode_spec(job), "application/json", if_generation_match=0, **SHORT_RETRY)
            except exceptions.Forbidden:
                # For an object that exists, Google may check the right to overwrite it before the precondition.
                if not blob.exists(**SHORT_RETRY):
                    raise

    def spec(self, run_id: str) -> Job | None:
        with calling("Storage"), suppress(exceptions.NotFound):
            return decode_spec(self._spec(run_id).download_as_bytes(**SHORT_RETRY))
        return None

    def stored_specs(self, start: str, limit: int) -> list[StoredSpec]:
        """In the order of their names, from that of the run `start` on."""
        with calling("Storage"):
            blobs = self._client.list_blobs(
                self._settings.bucket,
                prefix=_SPECS,
                start_offset=_SPECS + start,
                fields="items(name,timeCreated),nextPageToken",
                **SHORT_RETRY,
            )
            specs = (
                StoredSpec(found[1], blob.time_created.timestamp())
                for blob in blobs
                if (found := _SPEC_NAME.fullmatch(blob.name))
            )
            return list(islice(specs, limit))

    def delete_spec(self, run_id: str) -> None:
        with calling("Storage"), suppress(exceptions.NotFound):
            self._spec(run_id).delete(**SHORT_RETRY)

    def objects(self, listing: Listing) -> Iterator[StoredObject]:
        """A bucket that does not exist holds nothing. Time of creation counts: `updated` also moves with metadata."""
        with calling("Storage"), suppress(exceptions.NotFound):
            blobs = self._client.list_blobs(
                listing.bucket,
                prefix=listing.prefix,
                start_offset=listing.start or None,
                max_results=listing.limit,
                delimiter=None if listing.subfolders else "/",
                fields="items(name,size,timeCreated,updated),nextPageToken",
                **SHORT_RETRY,
            )
            for blob in blobs:
                written = blob.time_created or blob.updated
                yield StoredObject(listing.bucket, blob.name, blob.size or 0, written.timestamp())

    def _spec(self, run_id: str) -> Any:
        return self._client.bucket(self._settings.bucket).blob(f"{_SPECS}{run_id}.json")


class Bucket(Storage):
    """The deployment's bucket itself, which only `doctor` asks about."""

    def exists(self) -> bool:
        with calling("Storage"), suppress(exceptions.NotFound):
            self._client.get_bucket(self._settings.bucket, **SHORT_RETRY)
            return True
        return False


class Scripts(Storage):
    """What an engine has written to its own bucket, which only `exec` reads."""

    def start_of(self, url: str) -> str:
        """The first megabyte of a gs:// object, as text."""
        bucket, _, name = url.removeprefix("gs://").partition("/")
        with calling("Storage"):
            data: bytes = self._client.bucket(bucket).blob(name).download_as_bytes(end=MIB - 1, **SHORT_RETRY)
        return data.decode(errors="replace")
