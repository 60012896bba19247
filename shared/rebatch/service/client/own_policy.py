"""Finds the deployed policy, and any policy file of the user's own."""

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
