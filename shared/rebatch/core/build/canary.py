"""The canary's job: four tasks, each of which runs a container and then a script that check what they were given."""

from enum import IntEnum

from rebatch.core.job.fields import Part
from rebatch.core.job.view import Job

LABELS = {"canary": "rebatch"}
DEFAULT_IMAGE = "gcr.io/google-containers/busybox"


class Role(IntEnum):
    """What each task does in its first attempt, by index. In a later attempt, every task succeeds."""

    QUICK = 0
    """Succeeds at once, so that a retry holds only some tasks, at other positions than their indices."""
    KILLED = 1
    """Exits 137."""
    LOGGING = 2
    """Exits 1, and only its log says that it ran out of memory."""
    SLOW = 3
    """Runs on after those failures, so that a task's notification arrives well before the job's."""


PLANNED_EXITS: dict[int, int] = {Role.KILLED: 137, Role.LOGGING: 1}


class Mismatch(IntEnum):
    """The exit codes with which a task says that it was not run as written."""

    CONTAINER_INDEX = 81
    CONTAINER_ARGUMENT = 82
    SCRIPT_INDEX = 83
    SCRIPT_TEXT = 84


MISMATCHES: dict[int | None, str] = {
    Mismatch.CONTAINER_INDEX: "the container saw the wrong BATCH_TASK_INDEX or BATCH_TASK_COUNT",
    Mismatch.CONTAINER_ARGUMENT: "the container's argument was changed on its way",
    Mismatch.SCRIPT_INDEX: "the script saw the wrong BATCH_TASK_INDEX or BATCH_TASK_COUNT",
    Mismatch.SCRIPT_TEXT: "the script's text was changed on its way",
}

_AWKWARD = " \t$HOME ${PATH} $(exit 1) `exit 1` \"double\" 'single' \\n \\\\ %s * # ; & | < > = é ✓ "
_AWKWARD_LINES = 400  # more text than the wrapper puts in one variable

# The expected text is spelt in octal, so whatever changes the awkward characters cannot change both copies alike.
_EXPECTED = "expected=$(printf '" + "".join(f"\\{byte:03o}" for byte in _AWKWARD.encode()) + "')"
_RIGHT_INDEX = f'[ "$BATCH_TASK_INDEX of $BATCH_TASK_COUNT" = "$CANARY_TASK of {len(Role)}" ]'

_CONTAINER_COMMAND = f"""{_RIGHT_INDEX} || exit {Mismatch.CONTAINER_INDEX}
{_EXPECTED}
[ "$1" = "$(printf '%s\\n%s' "$expected" "$expected")" ] || exit {Mismatch.CONTAINER_ARGUMENT}
"""

_SCRIPT = (
    f"""#!/bin/sh
{_RIGHT_INDEX} || exit {Mismatch.SCRIPT_INDEX}
{_EXPECTED}
intact=0
while IFS= read -r line; do
  [ "$line" = "$expected" ] && intact=$((intact + 1))
done <<'END'
"""
    + f"{_AWKWARD}\n" * _AWKWARD_LINES
    + f"""END
[ "$intact" = {_AWKWARD_LINES} ] || exit {Mismatch.SCRIPT_TEXT}
case "$CANARY_TASK in attempt $REBATCH_ATTEMPT" in
  "{Role.KILLED} in attempt 1") sleep 1; exit {PLANNED_EXITS[Role.KILLED]} ;;
  "{Role.LOGGING} in attempt 1") sleep 1; echo MemoryError >&2; exit {PLANNED_EXITS[Role.LOGGING]} ;;
  "{Role.SLOW} in attempt 1") sleep "$CANARY_SLOW_S" ;;
esac
"""
)


def canary_job(
    service_account: str = "",
    network: str = "",
    subnetwork: str = "",
    *,
    private: bool = False,
    image: str = DEFAULT_IMAGE,
    slow_s: int = 30,
) -> Job:
    allocation: Part = {"serviceAccount": {"email": service_account}} if service_account else {}
    wanted = {"network": network, "subnetwork": subnetwork, "noExternalIpAddress": private}
    if interface := {key: value for key, value in wanted.items() if value}:
        allocation["network"] = {"networkInterfaces": [interface]}
    commands = ["-c", _CONTAINER_COMMAND, "canary", f"{_AWKWARD}\n{_AWKWARD}"]
    task = {
        "runnables": [
            {"container": {"imageUri": image, "entrypoint": "/bin/sh", "commands": commands}},
            {"script": {"text": _SCRIPT}},
        ],
        "environment": {"variables": {"CANARY_SLOW_S": str(slow_s)}},
        "computeResource": {"cpuMilli": "500", "memoryMib": "512"},
        "maxRunDuration": "600s",
    }
    group = {
        "taskSpec": task,
        **dict.fromkeys(("taskCount", "parallelism", "taskCountPerNode"), str(len(Role))),
        "taskEnvironments": [{"variables": {"CANARY_TASK": str(role)}} for role in Role],
    }
    return Job({"taskGroups": [group], "allocationPolicy": allocation, "labels": LABELS})
