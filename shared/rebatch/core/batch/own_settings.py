"""The settings that a job carries in REBATCH_SETTINGS."""

from rebatch.core.batch.fields import get_path, set_variables, variable_maps
from rebatch.core.batch.status import Job
from rebatch.core.errors import BadInput
from rebatch.core.policy import Policy, Profile
from rebatch.core.policy.own_settings import SETTINGS, SIZE, read_own
from rebatch.core.policy.statements import Statements, as_json
from rebatch.core.policy.tightening import TIGHTEN, overruled, tighter


def settings_of(job: Job) -> str:
    """Its text, wherever the job sets it. Values that differ, and one that is too long, give a text that is refused."""
    texts = dict.fromkeys(variables[SETTINGS] for variables in variable_maps(job) if variables.get(SETTINGS))
    return "\n---\n".join(texts)[: SIZE.most_bytes + 1]


def profile_of_job(policy: Policy, job: Job) -> Profile:
    """What `policy.profile_of` gives for the job's run."""
    return policy.profile_for(get_path(job, "labels"), settings_of(job))


def checked_settings(job: Job) -> Statements:
    """What the job states. Raises BadInput."""
    own = read_own(settings_of(job))
    if own.problem:
        raise BadInput(own.problem)
    return own.stated


def add_settings(job: Job, added: Statements) -> list[str]:
    """Adds what a policy file states to the job, in place. Returns a warning for each key on which the two differ."""
    own = checked_settings(job)
    both = own | added | {key: tighter(key, added[key], own[key]) for key in own if key in added}
    if both != own:
        set_variables(job, {SETTINGS: as_json(both)})
        SIZE.check(len(as_json(both)), f"what the policy states for this job, as {SETTINGS}")
    return [
        f"the policy and the job's {SETTINGS} differ on {key}: {'the tighter' if key in TIGHTEN else 'the policy'} wins"
        for key, stated in added.items()
        if key in own and own[key].value != stated.value
    ]


def settings_warnings(job: Job, deployed: Policy) -> list[str]:
    """What the job states in vain. Raises BadInput."""
    own = checked_settings(job)
    return list(overruled(deployed.stated_for(get_path(job, "labels")), own)) if own else []
