"""`on_command`: applies a person's command once, or refuses it, and leaves a receipt either way."""

from msgspec.structs import replace

from rebatch.cloud.errors import NewerFormat
from rebatch.cloud.ledger import Entry
from rebatch.cloud.records import Pause, paused_among
from rebatch.core.build.cleaning import clean
from rebatch.core.decide.commands import apply, tasks_taken, warning_for
from rebatch.core.decide.context import Snapshot
from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.core.model.reasons import AllPaused, Refusal, Refused, WorkloadPaused, refusal_of
from rebatch.core.present.search import Search
from rebatch.core.protocol.commands import Command, Receipt, first_published_at, parse_command, receipt_id
from rebatch.core.protocol.hints import Message, run_hint
from rebatch.service.deployment import Deployment
from rebatch.service.handlers.effects import act, report, retry_on_conflict
from rebatch.service.handlers.observe import first_spec, reconcile_with_shared_state
from rebatch.service.handlers.sweep import MOST_HINTS
from rebatch.service.lookup import find_run, find_run_or_job, task_names


def on_command(deployment: Deployment, message: Message) -> None:
    receipt = retry_on_conflict(lambda: _handle(deployment, message))
    result = "accepted" if receipt.accepted else "refused"
    deployment.log("command", f"{receipt.action or 'command'} {result}", run=receipt.run, accepted=receipt.accepted)


def _handle(deployment: Deployment, message: Message) -> Receipt:
    now = deployment.clock()
    published_at = first_published_at(message, now)
    receipt = Receipt(id=receipt_id(message.id or str(published_at), message.data), accepted=False, message="", at=now)
    if earlier := deployment.records.receipt(receipt.id):
        if earlier.accepted and earlier.run and (entry := deployment.ledger.get(earlier.run)):
            act(deployment, entry)  # the first delivery may have died after its commit
        return earlier
    try:
        command = parse_command(message.data)
        receipt = replace(receipt, action=command.action, reason=command.reason[:500], by=command.by[:100])
        if not command.run:
            return _switch(deployment, command, published_at, receipt)
        entry = (find_run_or_job if command.action == "continue" else find_run)(deployment, command.run)
        receipt = replace(receipt, run=entry.run.id)
        return _apply(deployment, entry, command, published_at, receipt)
    except (BadInput, NewerFormat) as why:
        receipt = replace(receipt, message=str(why)[:1000], refusal=refusal_of(why))
        deployment.records.put_receipt(receipt)
        return receipt


def _apply(deployment: Deployment, entry: Entry, command: Command, published_at: float, receipt: Receipt) -> Receipt:
    names = task_names(deployment, entry.run)
    run, said = apply(entry.run, command, published_at, deployment.policy, receipt.at, names)
    if names and entry.version is None:
        deployment.records.put_names(run.id, names)
    if command.action == "replay" and not run.spec_stored:
        if not (spec := first_spec(deployment, run)):
            raise Refused(Refusal.NO_SPEC)
        deployment.storage.put_spec(run.id, Job(clean(spec)))
        run.spec_stored = True
    decision = reconcile_with_shared_state(deployment, run, Snapshot())
    command = command.by_index(names)
    warnings = []
    if command.action != "continue":
        taken = tasks_taken(entry.run, command, deployment.policy, receipt.at)
        warnings.append(warning_for(entry.run, command, taken, names))
    if command.action == "resume":
        warnings.append(_still_paused(paused_among(deployment.records.switches(run.workload))))
    receipt = replace(receipt, accepted=True, message=said, warning="; and ".join(filter(None, warnings)))
    committed = deployment.ledger.commit(Entry(decision.run, entry.version), decision.stats, receipt)
    report(deployment, run, decision.run, decision.findings)
    act(deployment, committed)
    if run.predecessor and run.stopping & run.with_predecessor:  # it would notice within minutes anyway
        deployment.topics.publish("events", [run_hint(run.predecessor.run)])
    return receipt


def _switch(deployment: Deployment, command: Command, published_at: float, receipt: Receipt) -> Receipt:
    """Pauses or resumes a workload, or everything. Resuming a workload also closes its breaker."""
    workload, pausing = command.workload, command.action == "pause"
    current, version = deployment.records.pause(workload)
    if published_at <= current.published_at:
        raise Refused(Refusal.STALE)
    if workload and not current.paused and not deployment.lists.count(Search(workload=workload)):
        raise Refused(Refusal.UNKNOWN_WORKLOAD, workload=workload[:200])
    pause = Pause(workload=workload, paused=pausing, published_at=published_at, reason=receipt.reason, by=receipt.by)
    said = f"{'paused' if pausing else 'resumed'} {f'the retries of {workload}' if workload else 'all retries'}"
    warning = ""
    if workload and not pausing:
        warning = _still_paused(paused_among(deployment.records.switches(workload)) - {workload})
    receipt = replace(receipt, accepted=True, message=said, warning=warning)
    deployment.records.put_pause(pause, version, receipt)
    if not pausing:  # held runs would notice within minutes anyway
        deployment.topics.publish("events", [run_hint(run) for run in deployment.ledger.held(workload, MOST_HINTS)])
    return receipt


def _still_paused(workloads: frozenset[str]) -> str:
    """What to tell someone who resumes what these other pauses also hold. "" stands for the pause of everything."""
    holds = ". ".join(str(WorkloadPaused(workload) if workload else AllPaused()) for workload in sorted(workloads))
    return holds and f"another pause still holds its retries. {holds}"
