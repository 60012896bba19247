"""A container registry: enough of the OCI distribution API to push an image and read it back, anonymously.

The Batch emulator takes an image's Entrypoint, Cmd and Env from here. Layers are accepted, and never unpacked.
"""

import hashlib
import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import flask
from google.api_core.exceptions import BadRequest, GoogleAPICallError, NotFound

from rebatch.core.errors import BadInput
from rebatch.core.job.images import parse_reference
from rebatch.emulators.wire import Faults

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
NO_SHELL = "rebatch.emulator.no-shell"
"""An image with this label is taken to have no /bin/sh."""


class ImageRegistry:
    """Holds every image under its repository's path, whichever registry its name gives."""

    def __init__(self) -> None:
        self.faults = Faults()
        self._contents: dict[str, bytes] = {}
        self._manifests: dict[tuple[str, str], str] = {}
        self._uploads: dict[str, bytes] = {}

    def add(
        self,
        uri: str,
        *,
        entrypoint: Sequence[str] = (),
        cmd: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        shell: bool = True,
    ) -> str:
        """Adds an image for any architecture, and returns its digest."""
        container = {
            "Entrypoint": list(entrypoint),
            "Cmd": list(cmd),
            "Env": [f"{name}={value}" for name, value in (env or {}).items()],
            "Labels": {} if shell else {NO_SHELL: "true"},
        }
        config = {"digest": self._store(json.dumps({"os": "linux", "config": container}).encode())}
        manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": []})
        _, repository, tag = parse_reference(uri)
        return self._tag(repository, tag, manifest.encode())

    def container_config(self, uri: str, architecture: str) -> dict[str, Any]:
        """The image's Entrypoint, Cmd, Env and Labels. Empty if it is not here."""
        try:
            _, repository, version = parse_reference(uri)
            manifest = json.loads(self._contents[self._manifests[repository, version]])
            if "manifests" in manifest:
                digests = {each["platform"]["architecture"]: each["digest"] for each in manifest["manifests"]}
                manifest = json.loads(self._contents[digests[architecture]])
            return json.loads(self._contents[manifest["config"]["digest"]])["config"] or {}
        except (BadInput, KeyError):
            return {}

    def rest_app(self) -> flask.Flask:
        app = flask.Flask(__name__)
        app.add_url_rule("/v2/", "ping", dict)
        app.add_url_rule("/v2/<path:name>/manifests/<version>", view_func=self._get_manifest)
        app.add_url_rule("/v2/<path:name>/manifests/<version>", view_func=self._put_manifest, methods=["PUT"])
        app.add_url_rule("/v2/<path:name>/blobs/<digest>", view_func=self._get_blob)
        app.add_url_rule("/v2/<path:name>/blobs/uploads/", "begin", self._upload, methods=["POST"])
        app.add_url_rule("/v2/<path:name>/blobs/uploads/<upload>", view_func=self._upload, methods=["PATCH", "PUT"])
        app.register_error_handler(
            GoogleAPICallError, lambda error: ({"errors": [{"message": error.message}]}, error.code)
        )
        return app

    def _get_manifest(self, name: str, version: str) -> flask.Response:
        with self.faults.guard("GetManifest", flask.request):
            if not (digest := self._manifests.get((name, version))):
                raise NotFound("manifest unknown")
            body = self._contents[digest]
            kind = json.loads(body).get("mediaType", MANIFEST)
            return flask.Response(body, content_type=kind, headers={"Docker-Content-Digest": digest})

    def _get_blob(self, name: str, digest: str) -> flask.Response:
        with self.faults.guard("GetBlob", flask.request):
            if digest not in self._contents:
                raise NotFound("blob unknown")
            return flask.Response(self._contents[digest], content_type="application/octet-stream")

    def _put_manifest(self, name: str, version: str) -> flask.Response:
        if not isinstance(flask.request.get_json(force=True, silent=True), dict):
            raise BadRequest("manifest invalid")
        digest = self._tag(name, version, flask.request.get_data())
        return flask.Response(status=201, headers={"Docker-Content-Digest": digest})

    def _upload(self, name: str, upload: str = "") -> flask.Response:
        upload = upload or uuid.uuid4().hex
        body = self._uploads.pop(upload, b"") + flask.request.get_data()
        if not (digest := flask.request.args.get("digest")):
            self._uploads[upload] = body
            headers = {"Location": f"/v2/{name}/blobs/uploads/{upload}", "Range": f"0-{max(len(body) - 1, 0)}"}
            return flask.Response(status=202, headers=headers)
        if self._store(body) != digest:
            raise BadRequest("digest invalid")
        return flask.Response(status=201, headers={"Location": f"/v2/{name}/blobs/{digest}"})

    def _store(self, content: bytes) -> str:
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self._contents[digest] = content
        return digest

    def _tag(self, repository: str, tag: str, manifest: bytes) -> str:
        digest = self._store(manifest)
        self._manifests[repository, tag] = self._manifests[repository, digest] = digest
        return digest
