"""The few ways in which a call to Google can go wrong, as far as the service cares."""


class CloudError(Exception):
    """A call failed. Unless a subclass says otherwise it may pass, and it may have taken effect."""


class Throttled(CloudError):
    """A quota is spent for the minute (429)."""


class Absent(CloudError):
    """There is no such service to call."""


class Denied(CloudError):
    """The same call would fail again (400, 403 or 404)."""

    def __init__(self, service: str, status: int, message: str) -> None:
        super().__init__(f"{service} answered {status}: {message}")
        self.status, self.message = status, message


class NotCreated(CloudError):
    """It is certain that the job was not created."""


class Conflict(CloudError):
    """Somebody else got there first: the thing exists already, or has changed since it was read."""


class NewerFormat(CloudError):
    """A later release wrote this record, so this one leaves it untouched."""
