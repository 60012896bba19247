"""Which shared statistics a decision about a run can use, so that the service can read them all at once."""

from rebatch.core.decide import breaker
from rebatch.core.model.run import Run
from rebatch.core.model.shared_stats import STOCKOUTS, needs_series, turns_series, waits_series
from rebatch.core.policy import Policy

SAMPLES = 25


def series_to_read(run: Run, policy: Policy) -> dict[str, int]:
    """How many of the newest stats to read on each series. A decision that asks for another series raises NotRead."""
    profile = policy.profile_of(run)
    wanted = {STOCKOUTS: SAMPLES} | {waits_series(site.name): SAMPLES for site in policy.sites}
    if profile.breaker.enabled:
        wanted |= breaker.series_of(run, profile)
    if profile.limits.max_active_retries is not None:
        wanted[turns_series(run.workload)] = 1
    if profile.learn.retries and run.sizing_key:
        wanted[needs_series(run.sizing_key)] = SAMPLES
    return wanted
