"""Cloud Storage's JSON API: buckets, and the upload, download, metadata, listing and deletion of objects.

A script can write an object with one POST to `/upload/storage/v1/b/BUCKET/o?uploadType=media&name=NAME`.
Faults name the calls CreateBucket, GetBucket, InsertObject, UploadChunk, GetObject, DeleteObject and ListObjects.

Gaps: no IAM but `deny`; no old generations, custom metadata, lifecycle, copying, globs or XML API; no precondition but
ifGenerationMatch; an upload's checksum is not verified; `fields` applies only to listings, as `a,items(b,c)`.
"""

import hashlib
import json
import re
import threading
import time
import uuid
from base64 import b64encode
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import google_crc32c
from flask import Flask, Response, request
from flask.typing import ResponseReturnValue as Reply
from google.api_core.exceptions import BadRequest, Conflict, Forbidden, GoogleAPICallError, NotFound, PreconditionFailed
from werkzeug.exceptions import HTTPException
from werkzeug.routing import PathConverter

from rebatch.emulators.wire import Faults, RisingClock

MAX_PAGE_SIZE = 1000


@dataclass(frozen=True)
class _Object:
    data: bytes
    metadata: dict[str, str]


@dataclass
class _Bucket:
    objects: dict[str, _Object] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)

    def listing(self, prefix: str, delimiter: str, start: str) -> Iterator[str]:
        """Names from `start` on, in order. Those that hold the delimiter are cut after it, and given once."""
        last = None
        for position in range(bisect_left(self.names, max(prefix, start)), len(self.names)):
            name = self.names[position]
            if not name.startswith(prefix):
                return
            if delimiter and (cut := name.find(delimiter, len(prefix))) >= 0:
                name = name[: cut + len(delimiter)]
            if name != last:
                yield (last := name)


class Storage:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.faults = Faults()
        self._now = RisingClock(clock)
        self._buckets: dict[str, _Bucket] = {}
        self._denied: set[str] = set()
        self._lock = threading.RLock()

    def put(self, bucket: str, name: str, data: bytes) -> None:
        """Write an object from this process, creating its bucket if need be."""
        with self._lock:
            self._buckets.setdefault(bucket, _Bucket())
            self.write(bucket, name, data, generation=None)

    def deny(self, bucket: str) -> None:
        """Answer every request about this bucket with 403."""
        self._denied.add(bucket)

    def allow(self, bucket: str) -> None:
        self._denied.discard(bucket)

    def rest_app(self) -> Flask:
        return _JsonApi(self).app

    def check_access(self, bucket: str) -> None:
        if bucket in self._denied:
            raise Forbidden(f"The caller does not have access to the Google Cloud Storage bucket {bucket}.")

    def create_bucket(self, name: str) -> None:
        with self._lock:
            if name in self._buckets:
                raise Conflict(f"The bucket {name} exists already.")
            self._buckets[name] = _Bucket()

    def bucket(self, name: str) -> _Bucket:
        if name not in self._buckets:
            raise NotFound("The specified bucket does not exist.")
        return self._buckets[name]

    def read(self, bucket: str, name: str) -> _Object:
        if (found := self.bucket(bucket).objects.get(name)) is None:
            raise NotFound(f"No such object: {bucket}/{name}")
        return found

    def write(self, bucket: str, name: str, data: bytes, generation: str | None) -> _Object:
        """With a `generation`, only if that is the object's; an absent object's is "0"."""
        with self._lock:
            holder = self.bucket(bucket)
            old = holder.objects.get(name)
            if generation not in (None, old.metadata["generation"] if old else "0"):
                raise PreconditionFailed("At least one of the pre-conditions you specified did not hold.")
            if old is None:
                insort(holder.names, name)
            holder.objects[name] = _Object(data, {"bucket": bucket, "name": name, **self._describe(data)})
            return holder.objects[name]

    def delete(self, bucket: str, name: str) -> None:
        with self._lock:
            self.read(bucket, name)
            del self.bucket(bucket).objects[name]
            self.bucket(bucket).names.remove(name)

    def page(self, bucket: str, prefix: str, delimiter: str, start: str, size: int) -> dict[str, Any]:
        with self._lock:
            holder = self.bucket(bucket)
            names = list(islice(holder.listing(prefix, delimiter, start), size + 1))
            folders = {name for name in names[:size] if delimiter and delimiter in name[len(prefix) :]}
            page = {
                "items": [holder.objects[name].metadata for name in names[:size] if name not in folders],
                "prefixes": sorted(folders),
                "nextPageToken": names[size] if len(names) > size else None,
            }
        return {key: value for key, value in page.items() if value}

    def _describe(self, data: bytes) -> dict[str, str]:
        now = self._now()
        generation = str(now.ToMicroseconds())
        written = now.ToDatetime().isoformat(timespec="milliseconds") + "Z"
        return {
            "generation": generation,
            "metageneration": "1",
            "size": str(len(data)),
            "timeCreated": written,
            "updated": written,
            "md5Hash": b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode(),
            "crc32c": b64encode(google_crc32c.value(data).to_bytes(4)).decode(),
        }


class _ObjectName(PathConverter):
    regex = "(?s:.+)"
    part_isolating = False


@dataclass
class _Upload:
    name: str
    generation: str | None
    data: bytearray = field(default_factory=bytearray)


class _JsonApi:
    """The wire format."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._uploads: dict[str, _Upload] = {}
        self.app = app = Flask(__name__)
        app.url_map.converters["name"], app.url_map.merge_slashes = _ObjectName, False
        app.register_error_handler(GoogleAPICallError, lambda error: _error(error.code, error.message))
        app.register_error_handler(HTTPException, lambda error: _error(error.code, error.description))
        for verb, path, method, view in (
            ("POST", "/storage/v1/b", "CreateBucket", self._create_bucket),
            ("GET", "/storage/v1/b/<bucket>", "GetBucket", self._get_bucket),
            ("GET", "/storage/v1/b/<bucket>/o", "ListObjects", self._list),
            ("GET", "/storage/v1/b/<bucket>/o/<name:name>", "GetObject", self._get),
            ("DELETE", "/storage/v1/b/<bucket>/o/<name:name>", "DeleteObject", self._delete),
            ("GET", "/download/storage/v1/b/<bucket>/o/<name:name>", "GetObject", self._get),
            ("POST", "/upload/storage/v1/b/<bucket>/o", "InsertObject", self._insert),
            ("PUT", "/upload/storage/v1/b/<bucket>/o", "UploadChunk", self._upload_chunk),
        ):
            app.add_url_rule(path, f"{verb} {path}", partial(self._guarded, method, view), methods=[verb])

    def _guarded(self, method: str, view: Callable[..., Reply], **parts: str) -> Reply:
        with self._storage.faults.guard(method, request):
            self._storage.check_access(parts.get("bucket", ""))
            return view(**parts)

    def _create_bucket(self) -> Reply:
        name = request.get_json()["name"]
        self._storage.create_bucket(name)
        return self._get_bucket(name)

    def _get_bucket(self, bucket: str) -> Reply:
        self._storage.bucket(bucket)
        return {"id": bucket, "name": bucket}

    def _list(self, bucket: str) -> Reply:
        prefix, delimiter = (request.args.get(key, "") for key in ("prefix", "delimiter"))
        start = request.args.get("pageToken") or request.args.get("startOffset", "")
        size = min(request.args.get("maxResults", type=int) or MAX_PAGE_SIZE, MAX_PAGE_SIZE)
        page = self._storage.page(bucket, prefix, delimiter, start, size)
        return _partial(page, request.args["fields"]) if "fields" in request.args else page

    def _get(self, bucket: str, name: str) -> Reply:
        found = self._storage.read(bucket, name)
        if request.args.get("alt") != "media":
            return found.metadata
        response = Response(found.data, mimetype="application/octet-stream")
        response.headers["X-Goog-Hash"] = "crc32c={crc32c},md5={md5Hash}".format_map(found.metadata)
        response.headers["X-Goog-Generation"] = found.metadata["generation"]
        return response.make_conditional(request, accept_ranges=True, complete_length=len(found.data))

    def _delete(self, bucket: str, name: str) -> Reply:
        self._storage.delete(bucket, name)
        return Response(status=204)

    def _insert(self, bucket: str) -> Reply:
        kind, generation = request.args.get("uploadType"), request.args.get("ifGenerationMatch")
        metadata, data = _split_upload(kind)
        if not (name := request.args.get("name") or metadata.get("name")):
            raise BadRequest("An upload needs the object's name.")
        if kind != "resumable":
            return self._storage.write(bucket, name, data, generation).metadata
        self._storage.bucket(bucket)
        upload_id = uuid.uuid4().hex
        self._uploads[upload_id] = _Upload(name, generation)
        return Response(headers={"Location": f"{request.base_url}?uploadType=resumable&upload_id={upload_id}"})

    def _upload_chunk(self, bucket: str) -> Reply:
        if (upload := self._uploads.get(request.args["upload_id"])) is None:
            raise NotFound("No such upload.")
        span, _, total = request.headers["Content-Range"].removeprefix("bytes ").partition("/")
        if span != "*":
            upload.data[int(span.partition("-")[0]) :] = request.get_data()
        if total != str(len(upload.data)):
            return Response(status=308, headers={"Range": f"bytes=0-{len(upload.data) - 1}"} if upload.data else {})
        del self._uploads[request.args["upload_id"]]
        return self._storage.write(bucket, upload.name, bytes(upload.data), upload.generation).metadata


def _split_upload(kind: str | None) -> tuple[dict[str, Any], bytes]:
    """An upload's metadata and its content."""
    match kind:
        case "media":
            return {}, request.get_data()
        case "resumable":
            return request.get_json(silent=True) or {}, b""
        case "multipart":
            parts = (b"\r\n" + request.get_data()).split(b"\r\n--" + request.mimetype_params["boundary"].encode())
            metadata, data = (part.partition(b"\r\n\r\n")[2] for part in parts[1:3])
            return json.loads(metadata), data
    raise BadRequest("uploadType must be media, multipart or resumable.")


def _partial(page: dict[str, Any], fields: str) -> dict[str, Any]:
    """Only the fields asked for: a caller that forgets nextPageToken sees one page, as it would at Google."""
    return {
        key: [_partial(item, inner) for item in page[key]] if inner else page[key]
        for key, inner in re.findall(r"(\w+)(?:\((.*?)\))?", fields)
        if key in page
    }


def _error(status: int, message: str) -> Reply:
    return {"error": {"code": status, "message": message}}, status
