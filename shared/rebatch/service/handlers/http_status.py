"""What a function answers to Pub/Sub, which redelivers anything but a 2xx."""

from collections.abc import Callable
from http import HTTPStatus

from rebatch.cloud.errors import CloudError, NewerFormat
from rebatch.core.errors import BadInput
from rebatch.core.protocol.hints import Message, parse_push
from rebatch.service.deployment import Deployment


def answer_push(deployment: Deployment, handler: Callable[[Deployment, Message], None], body: bytes) -> HTTPStatus:
    return answer(deployment, lambda deployment: handler(deployment, parse_push(body)))


def answer(deployment: Deployment, work: Callable[[Deployment], None]) -> HTTPStatus:
    """Only a fault that may pass is refused, because every refusal slows the whole subscription."""
    try:
        work(deployment)
    except BadInput as error:
        deployment.log("malformed", str(error)[:300], severity="WARNING")
    except NewerFormat as error:
        deployment.log("newer_format", str(error), severity="WARNING")
    except CloudError as error:
        deployment.log("fault", str(error)[:500], severity="ERROR")
        return HTTPStatus.SERVICE_UNAVAILABLE
    return HTTPStatus.NO_CONTENT
