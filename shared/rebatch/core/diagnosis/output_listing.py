"""Lists the objects that some paths may match, with few calls and few other objects. It needs no right to read one."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rebatch.core.diagnosis.output_matching import OutputPath, shared_start

_FEW = 16  # up to so many prefixes get a listing each
_PAGE = 1000  # the most that Cloud Storage returns in one call


class StoredObject(NamedTuple):
    bucket: str
    name: str
    size: int
    written_at: float

    @property
    def url(self) -> str:
        return f"gs://{self.bucket}/{self.name}"


class Listing(NamedTuple):
    """A request for the objects whose names begin with `prefix`, in the order of their names."""

    bucket: str
    prefix: str
    start: str = ""
    """Names before this one are skipped."""
    limit: int | None = None
    subfolders: bool = True


ListObjects = Callable[[Listing], Iterable[StoredObject]]


def candidates(paths: Iterable[OutputPath], list_objects: ListObjects) -> Iterator[StoredObject]:
    """Every object that one of the paths matches, among some others. An object may come more than once."""
    by_bucket = defaultdict(list)
    for listing in dict.fromkeys(map(_listing_of, paths)):
        by_bucket[listing.bucket].append(listing)
    for listings in by_bucket.values():
        found = _in_one_bucket(deque(sorted(listings, key=lambda listing: listing.prefix)), list_objects)
        yield from (stored for stored in found if not stored.name.endswith("/"))  # gcsfuse's stand-in for a folder


def _listing_of(path: OutputPath) -> Listing:
    _, _, bucket, prefix = path.pieces[0].split("/", 3)
    if path.exact:  # a name sorts before all those that begin with it
        return Listing(bucket, prefix, limit=1)
    return Listing(bucket, prefix, subfolders=any("/" in piece for piece in path.pieces[1:]))


def _in_one_bucket(wanted: deque[Listing], list_objects: ListObjects) -> Iterator[StoredObject]:
    """Many listings share pages. Each page starts at the next prefix that is wanted, which skips what lies between."""
    while len(wanted) > _FEW:
        first, size = wanted[0], min(len(wanted), _PAGE)
        prefix = shared_start((first.prefix, wanted[-1].prefix))
        page = list(list_objects(Listing(first.bucket, prefix, start=first.prefix, limit=size)))
        yield from page
        if len(page) < size:
            return
        reached = page[-1].name
        while wanted and wanted[0].prefix <= reached:
            listing = wanted.popleft()
            if listing.limit is None and reached.startswith(listing.prefix):  # the page ended in the middle of it
                yield from list_objects(listing._replace(start=reached))
    for listing in wanted:
        yield from list_objects(listing)
