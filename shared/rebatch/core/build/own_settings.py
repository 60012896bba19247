"""Checks the settings that a job carries in REBATCH_SETTINGS, and adds those of a policy file."""

from rebatch.core.errors import BadInput
from rebatch.core.job.fields import set_variables
from rebatch.core.job.view import Job
from rebatch.core.policy.own_settings import SETTINGS, SIZE, read_own
from rebatch.core.policy.statements import Statements, as_json
from rebatch.core.policy.tightening import TIGHTEN, overruled, tighter


def checked_settings(job: Job) -> Statements:
    """What the job states. Raises BadInput."""
    own = read_own(job.settings)
    if own.problem:
        raise BadInput(own.problem)
    return own.stated


def with_settings(job: Job, added: Statements) -> tuple[Job, list[str]]:
    """The job with what a policy file states, and a warning for each key on which the two differ."""
    own = checked_settings(job)
    both = own | added | {key: tighter(key, added[key], own[key]) for key in own if key in added}
    if both != own:
        job = job.edited(set_variables, {SETTINGS: as_json(both)})
        SIZE.check(len(as_json(both)), f"what the policy states for this job, as {SETTINGS}")
    return job, [
        f"the policy and the job's {SETTINGS} differ on {key}: {'the tighter' if key in TIGHTEN else 'the policy'} wins"
        for key, stated in added.items()
        if key in own and own[key].value != stated.value
    ]


def settings_warnings(job: Job, deployed: Statements) -> list[str]:
    """What the job states in vain, given what the deployed policy states for it. Raises BadInput."""
    own = checked_settings(job)
    return list(overruled(deployed, own)) if own else []
