"""Shows a retry's program the identity that it would have had in one of Batch's own retries.

That is the first job's id and uid, and how often the task has run. Batch may not let a job override its variables, so
the wrapper exports these. Where there can be no wrapper the retry still goes, and records why.
"""

import json
import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

from rebatch.core.build.entrypoints import name_entrypoints
from rebatch.core.build.shell.obstacles import (
    entrypoint_obstacle,
    why_a_failed_start_goes_unnoticed,
    why_script_cannot_move,
)
from rebatch.core.build.shell.wrapper import add_to_wrappers, unwrap, wrap_whole
from rebatch.core.errors import BadInput
from rebatch.core.job.fields import (
    JobJson,
    Part,
    containers_of,
    drop_variables,
    get_path,
    runnables_of,
    set_variables,
    shared_variables,
    task_spec_of,
    variable_maps,
)
from rebatch.core.job.images import ReadImage
from rebatch.core.job.view import Job
from rebatch.core.job.wrapped import REINDEX, WHOLE_SIGNATURE, is_wrapper, reindexes_itself, starts_a_shell

OWN_ID = "REBATCH_JOB_ID"
FIRST_ID = "REBATCH_FIRST_JOB_ID"
FIRST_UID = "REBATCH_FIRST_JOB_UID"
TIMES_RUN = "REBATCH_TIMES_RUN"
"""One number for all the job's tasks, or one for each."""
NOT_KEPT = "REBATCH_IDENTITY_NOT_KEPT"
"""Why some runnable sees the retry's own identity. It is for people."""

MOST_LISTED = 10_000
"""How many tasks one job can give a count of their own."""
BYTES_PER_TASK = 3

_MENTION = re.compile(r"\$\{?(BATCH_JOB_U?ID|BATCH_TASK_RETRY_ATTEMPT)\b")
_NO_SHELL = "the wrapper could not start in the job's image"
_UNWANTED = f"the job sets {REINDEX}=program, so its containers are not wrapped"

# Batch's own count is added, since its retries stay on in a job that takes the place of one that never ran.
RESTORE = r"""if [ -n "${REBATCH_TIMES_RUN-}" ]; then
  BATCH_TASK_RETRY_ATTEMPT=$(
    set -f
    set -- $REBATCH_TIMES_RUN
    [ "$#" = 1 ] || { rebatch_number "${BATCH_TASK_INDEX-}" && shift "$BATCH_TASK_INDEX"; } || exit
    rebatch_number "${BATCH_TASK_RETRY_ATTEMPT-}" || BATCH_TASK_RETRY_ATTEMPT=0
    rebatch_number "${1-}" && echo $(($1 + BATCH_TASK_RETRY_ATTEMPT))
  ) || rebatch_fail "REBATCH_TIMES_RUN does not match this job's tasks"
  export BATCH_TASK_RETRY_ATTEMPT
fi
[ -z "${REBATCH_FIRST_JOB_ID-}" ] || export BATCH_JOB_ID="$REBATCH_FIRST_JOB_ID"
[ -z "${REBATCH_FIRST_JOB_UID-}" ] || export BATCH_JOB_UID="$REBATCH_FIRST_JOB_UID"
"""


class Identity(NamedTuple):
    own_id: str
    first_id: str
    first_uid: str
    times_run: Sequence[int]
    """For each of the retry's tasks, in order."""


def with_identity(job: JobJson, identity: Identity, read_image: ReadImage, *, no_shell: bool) -> JobJson:
    """A copy of the retry that shows this identity to every runnable that can be wrapped.

    `no_shell` says that a wrapper has already failed to start in one of its images.
    """
    job = deepcopy(job)
    why_bare, image_variables = "", list[str]()
    if reindexes_itself(job):
        why_bare = _UNWANTED
    elif no_shell:
        why_bare = _NO_SHELL
    elif not entrypoint_obstacle(job):
        try:
            image_variables = [name for image in name_entrypoints(job, read_image) for name in image.variable_names]
        except BadInput as why:
            why_bare = str(why)
    obstacles = [(each, _obstacle(job, each, why_bare)) for each in _programs(job) if not is_wrapper(each)]
    wrap_whole(job, [runnable for runnable, obstacle in obstacles if not obstacle], image_variables)
    add_to_wrappers(job, RESTORE)
    _describe(job, identity, next((obstacle for _, obstacle in obstacles if obstacle), _used_outside_programs(job)))
    return job


def without_room_for_identity(job: JobJson, identity: Identity) -> JobJson:
    """A copy of a retry that `with_identity` would take past Batch's limit."""
    job = deepcopy(job)
    set_variables(job, {OWN_ID: identity.own_id, NOT_KEPT: "the job is too near Batch's 1 MB limit"})
    return job


def forget(job: JobJson) -> None:
    """Makes a copy of a retry, in place, a job with an identity of its own."""
    if OWN_ID in shared_variables(job):
        drop_variables(job, (OWN_ID, FIRST_ID, FIRST_UID, TIMES_RUN, NOT_KEPT))
    unwrap(job, WHOLE_SIGNATURE)


def why_not_kept(retry: Job) -> str:
    """Empty if all of the retry's runnables see the first job's identity."""
    return retry.variables.get(NOT_KEPT, "")[:500]


def why_unsure(job: JobJson) -> str:
    """Why a retry of this job might not keep its identity. Empty if it is sure to."""
    bare = [each for each in _programs(job) if not is_wrapper(each)]
    unsure = "a container's entrypoint is not a shell, so its image may have none"
    return next(filter(None, (_obstacle(job, each, unsure) for each in bare)), _used_outside_programs(job))


def _programs(job: JobJson) -> Iterator[Part]:
    return (each for each in runnables_of(job) if each.get("script") or each.get("container"))


def _obstacle(job: JobJson, runnable: Part, why_bare: str) -> str:
    """`why_bare` keeps the wrapper from containers, but for those that show by their entrypoint that it can start."""
    if not (container := runnable.get("container")):
        return why_script_cannot_move(job, runnable["script"])
    to_blame = why_bare == _NO_SHELL and all(map(starts_a_shell, containers_of(job)))
    unsure = "" if starts_a_shell(container) and not to_blame else why_bare
    return entrypoint_obstacle(job) or why_a_failed_start_goes_unnoticed(runnable) or unsure


def _used_outside_programs(job: JobJson) -> str:
    """If Batch fills a variable in there, it does so before any wrapper runs."""
    places = [
        task_spec_of(job).get("volumes"),
        [(each.get("options"), each.get("volumes")) for each in containers_of(job)],
        [get_path(each, "script").get("path") for each in runnables_of(job)],
    ]
    found = _MENTION.search(json.dumps(places))
    return f"{found[1]} stands in a container's options, a volume or a path: use it in the program" if found else ""


def _describe(job: JobJson, identity: Identity, not_kept: str) -> None:
    """A variable that the job sets itself is left to Batch, which treats it as it did in the first job."""
    counts = identity.times_run
    listed = counts if len(set(counts)) > 1 and len(counts) <= MOST_LISTED else [max(counts)]
    sources = {
        "BATCH_JOB_ID": (FIRST_ID, identity.first_id),
        "BATCH_JOB_UID": (FIRST_UID, identity.first_uid),
        "BATCH_TASK_RETRY_ATTEMPT": (TIMES_RUN, " ".join(map(str, listed))),
    }
    own = {name for variables in variable_maps(job) for name in variables}
    given = dict(source for name, source in sources.items() if name not in own)
    set_variables(job, {OWN_ID: identity.own_id} | given | ({NOT_KEPT: not_kept} if not_kept else {}))
