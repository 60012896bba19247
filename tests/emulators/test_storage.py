"""The Storage emulator, seen through the official client."""

import io
import random
from contextlib import closing
from http.client import HTTPConnection

import pytest
from google.api_core.exceptions import Conflict, Forbidden, NotFound, PreconditionFailed, ServiceUnavailable
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

from rebatch.cloud.loopback import serve_http
from rebatch.emulators.storage import Storage
from tests.emulators.serving import NOW, Clock

CHUNK = 256 * 1024


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def emulator(clock):
    return Storage(clock)


@pytest.fixture
def host(emulator):
    server = serve_http(emulator.rest_app())
    yield server.host
    server.stop()


@pytest.fixture
def bucket(host, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://{host}")
    return storage.Client("p", AnonymousCredentials()).create_bucket("results")


def upload_at_once(blob, data, **options):
    blob.upload_from_string(data, **options)


def upload_in_chunks(blob, data, **options):
    blob.chunk_size = CHUNK
    blob.upload_from_file(io.BytesIO(data), **options)


def test_buckets(bucket):
    assert bucket.client.get_bucket("results").name == "results"
    with pytest.raises(Conflict):
        bucket.client.create_bucket("results")
    with pytest.raises(NotFound):
        bucket.client.get_bucket("absent")
    with pytest.raises(NotFound):
        bucket.client.bucket("absent").blob("a").upload_from_string("x")


@pytest.mark.parametrize("upload", [upload_at_once, upload_in_chunks])
@pytest.mark.parametrize("size", [0, 10, CHUNK, 2 * CHUNK + 1])
def test_an_object_is_created_once_and_read_back(bucket, upload, size):
    data = (b"\r\n\r\n--" + random.Random(1).randbytes(size))[:size]
    upload(bucket.blob("a"), data, if_generation_match=0)
    with pytest.raises(PreconditionFailed):
        upload(bucket.blob("a"), b"other", if_generation_match=0)
    assert [bucket.blob("a").download_as_bytes(checksum=kind) for kind in ("md5", "crc32c")] == [data, data]


@pytest.mark.parametrize("name", ["dir/a b+é?#%2F.txt", "/a//b/", "a\nb"])
def test_any_name_can_be_written_and_deleted(bucket, name):
    bucket.blob(name).upload_from_string("x")
    assert bucket.get_blob(name).name == name
    bucket.delete_blob(name)
    assert (bucket.get_blob(name), list(bucket.list_blobs())) == (None, [])


def test_part_of_an_object_is_read(emulator, bucket):
    emulator.put("results", "a", b"0123456789")
    assert bucket.blob("a").download_as_bytes(start=-2) == b"89"


def test_metadata_follows_the_clock(emulator, bucket, clock):
    emulator.put("results", "a", b"old")
    clock.now += 60
    emulator.put("results", "a", b"newer")
    blob = bucket.get_blob("a")
    assert (blob.size, blob.updated.timestamp(), blob.time_created.timestamp()) == (5, NOW + 60, NOW + 60)


def test_a_script_writes_with_one_post(bucket, host):
    with closing(HTTPConnection(host)) as connection:
        form = {"Content-Type": "application/x-www-form-urlencoded"}  # What curl says unless told otherwise.
        connection.request("POST", "/upload/storage/v1/b/results/o?uploadType=media&name=out/0.txt", b"a=b", form)
        assert connection.getresponse().status == 200
    assert bucket.blob("out/0.txt").download_as_bytes() == b"a=b"


@pytest.mark.parametrize("page_size", [1, 2, None])
@pytest.mark.parametrize(
    ("delimiter", "names", "folders"),
    [(None, ["out/0", "out/a/1", "out/a/2", "out/b"], set()), ("/", ["out/0", "out/b"], {"out/a/"})],
)
def test_listing(emulator, bucket, page_size, delimiter, names, folders):
    for name in ("z", "out/b", "out/a/2", "out/a/1", "out/0", "a"):
        emulator.put("results", name, b"x")
    fields = "items(name),prefixes,nextPageToken"
    listing = bucket.list_blobs(prefix="out/", delimiter=delimiter, page_size=page_size, fields=fields)
    assert ([blob.name for blob in listing], listing.prefixes) == (names, folders)


def test_a_listing_has_only_the_fields_asked_for(emulator, bucket):
    for name in "ab":
        emulator.put("results", name, b"x")
    listing = bucket.list_blobs(page_size=1, fields="items(name,size)")
    assert [(blob.name, blob.size, blob.updated) for blob in listing] == [("a", 1, None)]


def test_a_denied_bucket_is_forbidden_until_allowed(emulator, bucket):
    emulator.deny("results")
    with pytest.raises(Forbidden):
        list(bucket.list_blobs())
    with pytest.raises(Forbidden):
        bucket.blob("absent").download_as_bytes()
    emulator.allow("results")
    assert list(bucket.list_blobs()) == []


def test_a_reply_can_be_lost(emulator, bucket):
    emulator.faults.fail("InsertObject", ServiceUnavailable("lost"), after=True)
    with pytest.raises(ServiceUnavailable):
        bucket.blob("a").upload_from_string("x", retry=None)
    assert bucket.blob("a").exists()
