"""The deployment's bucket itself, which only `doctor` asks about."""

from contextlib import suppress

from google.api_core import exceptions

from rebatch.cloud.calls import SHORT_RETRY, calling
from rebatch.cloud.storage import Storage


class Bucket(Storage):
    def exists(self) -> bool:
        with calling("Storage"), suppress(exceptions.NotFound):
            self._client.get_bucket(self._settings.bucket, **SHORT_RETRY)
            return True
        return False
