"""Reads tasks' latest log lines and checkpoints, for the decisions about hangs. What cannot be read proves nothing."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from rebatch.cloud.errors import Absent, CloudError, Denied
from rebatch.cloud.logs import Ration
from rebatch.core.decide import hangs
from rebatch.core.decide.context import Sighting
from rebatch.core.digests import digest
from rebatch.core.errors import BadInput
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import Attempt, Sign
from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.core.model.shared_stats import Stat
from rebatch.service.deployment import Deployment
from rebatch.service.handlers.checkpoints import last_checkpoints

TURNS_A_MINUTE = 15
"""For all running jobs together. The rest of Logging's 60 reads are left for diagnosing failures."""
CALLS_A_TURN = 3  # one, unless Logging answers with an empty page and asks to go on
CALLS_FOR_SUSPECTS = 10


def with_signs_of_life(
    deployment: Deployment, run: Run, attempt: Attempt, job: Job, sighting: Sighting, failed: Mapping[int, Task]
) -> Sighting:
    profile, delay_s = deployment.policy.profile_of(run), deployment.settings.log_delay_s
    if asked := hangs.question(run, attempt, job, sighting, profile):
        with suppress(CloudError, BadInput):
            last = _last_sign(deployment, run, attempt, job, asked)
            sighting = replace(sighting, last_sign=last, log_delay_s=delay_s)
    if suspects := hangs.suspects(run, attempt, job, sighting, failed, profile):
        known: dict[int, bool] = {}
        # Until its last lines have arrived, a task cannot be called silent.
        ready = {i: since for i, since in suspects.items() if (failed[i].ended_at or 0) + delay_s <= sighting.at}
        try:
            known = _were_silent(deployment, run, attempt, job, ready) if ready else {}
        except (Absent, Denied, BadInput):
            return sighting
        except CloudError:
            pass
        sighting = replace(sighting, ended_in_silence={index: known.get(index) for index in suspects})
    return sighting


def _last_sign(deployment: Deployment, run: Run, attempt: Attempt, job: Job, asked: hangs.Question) -> Sign:
    """Checkpoints are read first, since a recent one saves a read of Logging."""
    saved = last_checkpoints(deployment, run, attempt, job, asked.running)
    last = max([asked.last, *(Sign(at, attempt.position_of(i)) for i, at in saved.items())], key=lambda sign: sign.at)
    if last.at > asked.overdue_before or not job.logs_to_cloud:
        return last
    _take_a_turn(deployment, attempt)
    positions = [attempt.position_of(index) for index in asked.running]
    line = deployment.logs.last_sign(job.uid, positions, last.at, Ration(CALLS_A_TURN))
    return line if line and line.at > last.at else last


def _take_a_turn(deployment: Deployment, attempt: Attempt) -> None:
    """Draws one of this minute's turns. Raises Conflict if another look, in any instance, has had it."""
    now = deployment.clock()
    minute = int(now // 60)
    turn = int(digest(attempt.job.id, minute)[:8], 16) % TURNS_A_MINUTE
    deployment.records.put_stat(Stat(series="log reads", key=f"{minute} {turn}", at=now, once=True))


def _were_silent(
    deployment: Deployment, run: Run, attempt: Attempt, job: Job, since: Mapping[int, float]
) -> dict[int, bool]:
    """Whether each task has shown no life since its time. Those that this reading did not reach are left out."""
    saved = last_checkpoints(deployment, run, attempt, job, Indices(since))
    silent = {index: saved.get(index, 0) < at for index, at in since.items()}
    unsure = {attempt.position_of(index): index for index in since if silent[index]}
    if not unsure or not job.logs_to_cloud:
        return silent
    starts = {position: since[index] for position, index in unsure.items()}
    wrote = deployment.logs.wrote_since(job.uid, starts, Ration(CALLS_FOR_SUSPECTS))
    return {index: False for index in since if not silent[index]} | {unsure[p]: not did for p, did in wrote.items()}
