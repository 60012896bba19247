"""What every adapter does alike: reach an emulator or the real service, bound its calls, and translate its errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import grpc
from google.api_core import exceptions
from google.api_core.retry import Retry, if_exception_type
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError

from rebatch.cloud.errors import Absent, CloudError, Conflict, Denied, Throttled
from rebatch.cloud.settings import Service, Settings

Client = TypeVar("Client")
Item = TypeVar("Item")

# Pub/Sub and the sweep do the patient retrying. The clients' own would outlast a function, and a person's patience.
SHORT_RETRY: dict[str, Any] = {
    "retry": Retry(if_exception_type(exceptions.ServiceUnavailable), initial=0.1, maximum=1, timeout=3),
    "timeout": 20,
}


def grpc_client(kind: type[Client], service: Service, settings: Settings) -> Client:
    make: Any = kind
    if host := settings.emulator(service):
        channel = grpc.insecure_channel(host, options=[("grpc.max_receive_message_length", -1)])
        client: Client = make(transport=make.get_transport_class("grpc")(channel=channel))
    else:
        client = make(credentials=settings.credentials)
    return client


def batches(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


@contextmanager
def calling(service: Service) -> Iterator[None]:
    try:
        yield
    except exceptions.TooManyRequests as error:
        raise Throttled(f"{service}'s quota is spent: {error.message}") from error
    except exceptions.Aborted as error:  # a 409 too, but it does not say that anything exists
        raise CloudError(f"{service} aborted the call: {error.message}") from error
    except exceptions.Conflict as error:
        raise Conflict(f"{service}: {error.message}") from error
    except (exceptions.BadRequest, exceptions.Forbidden, exceptions.NotFound) as error:
        raise Denied(service, int(error.code or 400), error.message) from error
    except DefaultCredentialsError as error:
        raise Absent("no Google credentials were found: run `gcloud auth application-default login`") from error
    except (exceptions.GoogleAPIError, GoogleAuthError, OSError) as error:
        raise CloudError(f"{service} cannot be reached: {getattr(error, 'cause', None) or error}") from error
