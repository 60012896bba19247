"""A policy file of the user's own, beside the deployed one.

What it states for a job goes into the job, as REBATCH_SETTINGS. Its top-level keys cannot, so they serve only the first
attempt.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from rebatch.cloud.errors import CloudError
from rebatch.cloud.settings import Settings
from rebatch.core.policy import Policy
from rebatch.files import read_policy
from rebatch.service.client.connect import deployed_policy, with_policy
from rebatch.service.deployment import Deployment


def from_environment(settings: Settings) -> Policy | None:
    return read_policy(settings.policy_file) if settings.policy_file else None


def both_policies(deployment: Deployment, given: Policy | None) -> tuple[Policy | None, Policy | None]:
    """The deployed policy, and the user's own: the one given, or else REBATCH_POLICY's.

    Whoever has their own needs no access to the ledger, and then gets None for the deployed one.
    """
    own = given or from_environment(deployment.settings)
    if own is None:
        return with_policy(deployment).policy, None
    try:
        heartbeat = deployment.records.heartbeat()
    except CloudError:
        return None, own
    deployed = deployed_policy(heartbeat) if heartbeat else Policy()
    # A job that carried a copy of the deployed limits would stay held when they are raised.
    return deployed, given if own == deployed else own


def for_first_attempt(deployed: Policy, own: Policy | None) -> Policy:
    """The deployed policy, with the top-level keys of the user's."""
    if own is None or not any(only_for_first_attempt(deployed, own)):
        return deployed
    return replace(
        deployed,
        mode="observe" if own.mode == "observe" else deployed.mode,
        sites=own.sites or deployed.sites,
        registries=(*deployed.registries, *own.registries),
    )


def only_for_first_attempt(deployed: Policy, own: Policy) -> Iterator[str]:
    """A warning for each top-level key that retries will not follow."""
    if own.mode != deployed.mode:
        effect = "jobs are retried" if deployed.mode == "act" else "no job is retried"
        yield f"the policy's mode is {own.mode}, but the deployment's is not, and only that counts: {effect}"
    if own.sites and own.sites != deployed.sites:
        yield "the policy's sites place only the first attempt: for retries and moves, list them in the deployed policy"
    if not set(own.registries) <= set(deployed.registries):
        yield "the policy's registries serve only the first attempt: for retries, list them in the deployed policy"
