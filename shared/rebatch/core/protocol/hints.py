"""The messages on rebatch's topics, other than commands."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from rebatch.core.errors import BadInput
from rebatch.core.job.names import name_of
from rebatch.core.model.job import JobName

_RUN_ID = re.compile(r"[A-Za-z0-9][\w-]{0,199}", re.ASCII)


class Message(Struct, frozen=True, kw_only=True):
    data: bytes = b""
    attributes: Mapping[str, str] = {}
    id: str = ""
    published_at: float | None = None


class Hint(Struct, frozen=True, kw_only=True):
    """A job or a run deserves a look. Nothing else that a message says is believed."""

    job: JobName | None = None
    job_uid: str = ""
    run_id: str = ""
    """Set in rebatch's own hints about a run, which name no job."""
    about_a_task: bool = False


class _Pushed(Struct, rename="camel"):
    data: bytes | None = None
    attributes: dict[str, str] | None = None
    message_id: str | int = ""
    publish_time: datetime | None = None


class _Push(Struct):
    message: _Pushed


def parse_push(body: bytes) -> Message:
    try:
        pushed = msgspec.json.decode(body, type=_Push).message
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise BadInput(f"not a Pub/Sub push body: {error}") from error
    at = publish_time(pushed.publish_time) if pushed.publish_time else None
    data, attributes = pushed.data or b"", pushed.attributes or {}
    return Message(data=data, attributes=attributes, id=str(pushed.message_id), published_at=at)


def publish_time(moment: datetime) -> float | None:
    """In seconds, or None for a year in which nothing was published. A time with no zone is in UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if 1970 <= moment.year < 9999 else None


def is_run_id(text: str) -> bool:
    return bool(_RUN_ID.fullmatch(text))


def parse_hint(message: Message) -> Hint:
    """Reads Batch's notifications, and the hints that `run_hint` and `job_hint` write."""
    attributes = message.attributes
    if is_run_id(attributes.get("run", "")):
        return Hint(run_id=attributes["run"])
    job = name_of(attributes.get("JobName") or attributes.get("TaskName") or "")
    uid = attributes.get("JobUID", "") if is_run_id(attributes.get("JobUID", "")) else ""
    if not job and not uid:
        raise BadInput("the message names no job or run")
    return Hint(job=job, job_uid=uid, about_a_task=attributes.get("Type") == "TASK_STATE_CHANGED")


def run_hint(run_id: str) -> Message:
    return Message(data=run_id.encode(), attributes={"run": run_id})


def job_hint(name: str, uid: str) -> Message:
    return Message(data=name.encode(), attributes={"JobName": name, "JobUID": uid})
