"""A bucket that is a folder, so that Nextflow can read through Storage's API what its tasks write through a mount."""

import os
from contextlib import suppress

from rebatch.emulators.storage import Storage


class FolderStorage(Storage):
    """The bucket of `top`'s name is that folder. As under gcsfuse, a folder or a link in it is an empty object."""

    def __init__(self, top, clock):
        super().__init__(clock)
        self._top = top
        self.create_bucket(top.name)

    def read(self, bucket, name):
        return (self._holding([name]) if bucket == self._top.name else super()).read(bucket, name)

    def page(self, bucket, prefix, *paging):
        return (self._holding(self._near(prefix)) if bucket == self._top.name else super()).page(
            bucket, prefix, *paging
        )

    def write(self, bucket, name, data, generation):
        if bucket != self._top.name:
            return super().write(bucket, name, data, generation)
        (self._top / name.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            (self._top / name).write_bytes(data)
        return self.read(bucket, name)

    def _near(self, prefix):
        for parent, folders, files in os.walk(self._top / prefix.rpartition("/")[0]):
            here = f"{parent}/".removeprefix(f"{self._top}/")
            yield from filter(None, (here + name for name in ("", *folders, *files)))

    def _holding(self, names):
        """An ordinary emulator, with those of these objects that exist now."""
        storage = Storage(clock=lambda: 1)
        storage.create_bucket(self._top.name)
        for name in names:
            path = self._top / name
            with suppress(OSError):
                is_folder, is_link = path.is_dir(), path.is_symlink()
                if name.endswith("/") == (is_folder and not is_link):
                    storage.put(self._top.name, name, b"" if is_folder or is_link else path.read_bytes())
        return storage
