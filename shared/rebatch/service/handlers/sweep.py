"""`sweep`: once a minute, a hint for each run that is due and each opted-in job that the ledger does not know yet."""

from itertools import takewhile

from rebatch.cloud.errors import CloudError
from rebatch.cloud.records import Heartbeat
from rebatch.core.decide.new_run import may_start
from rebatch.core.decide.schedule import LOOK_BACK_S
from rebatch.core.engines import begins_a_run
from rebatch.core.protocol.hints import job_hint, run_hint
from rebatch.service.deployment import Deployment
from rebatch.service.handlers.expired_specs import delete_expired_specs
from rebatch.version import __version__

MOST_HINTS = 5000
LISTING_LAG_S = 120  # a job can appear in a listing a little after its creation time


def sweep(deployment: Deployment) -> None:
    now, records = deployment.clock(), deployment.records
    due = deployment.ledger.due(now, MOST_HINTS)
    deployment.topics.publish("events", [run_hint(run_id) for run_id in due])

    last = records.heartbeat()
    watermarks, faults = {}, []
    for region in deployment.settings.regions:
        watermarks[region] = (last.watermarks if last else {}).get(region, now - LOOK_BACK_S)
        try:
            watermarks[region] = _discover(deployment, region, watermarks[region], now)
        except CloudError as error:  # one region's trouble must not stop the others
            faults.append(f"{region}: {error}")
    heartbeat = Heartbeat(
        at=now,
        version=__version__,
        policy=deployment.policy.text,
        watermarks=watermarks,
        faults=faults,
        specs_from=delete_expired_specs(deployment, last, now),
    )
    records.put_heartbeat(heartbeat)
    severity = "WARNING" if faults else "INFO"
    deployment.log("sweep", f"{len(due)} runs due", severity=severity, due=len(due), faults=faults)


def _discover(deployment: Deployment, region: str, watermark: float, now: float) -> float:
    """Returns the new watermark. It passes a job only once the job is in the ledger, since a hint can be lost too."""
    settings = deployment.settings
    recent = takewhile(lambda job: job.status.created_at >= watermark, deployment.batch.newest(region))
    opted_in = [
        (job.status.created_at, job.path, job.uid)
        for job in recent
        if begins_a_run(job, settings.id) and may_start(job, now)
    ]
    known = deployment.ledger.known([uid for _, _, uid in opted_in])
    unknown = sorted(job for job in opted_in if job[2] not in known)
    deployment.topics.publish("events", [job_hint(name, uid) for _, name, uid in unknown[:MOST_HINTS]])
    return max(watermark, min([now - LISTING_LAG_S, *(created for created, _, _ in unknown[:1])]))
