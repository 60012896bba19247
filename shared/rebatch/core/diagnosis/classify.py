"""Why a task or a job failed, or why it is waiting.

Evidence leaves out instance ids and the like, so that tasks that failed alike get equal verdicts and share an entry
in the ledger.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from rebatch.core.diagnosis import patterns
from rebatch.core.diagnosis.evidence import find_pattern, read_tail
from rebatch.core.diagnosis.exhausted import time_limit_hit, with_fixed_heap, with_what_ran_out, written_path
from rebatch.core.diagnosis.log_patterns import IMAGE_FIX, REFUSED, REFUSED_WRITE, Sign
from rebatch.core.diagnosis.log_tail import Hit, search
from rebatch.core.diagnosis.measured import by_report, explains
from rebatch.core.diagnosis.quoting import Log, kind_of_error, one_line
from rebatch.core.diagnosis.run_limit import NEARLY, days_reached, ended_after_days, looks_stopped, out_of_days
from rebatch.core.engines import engine_of
from rebatch.core.engines.protocol import CommandEnd
from rebatch.core.job.disks import volume_holding
from rebatch.core.job.quotas import one_vm_wants
from rebatch.core.job.status import Event
from rebatch.core.job.tasks import Task, quoted_task
from rebatch.core.job.view import Job
from rebatch.core.job.wrapped import (
    LACKS_TOOLS,
    WITHOUT_A_WRAPPER,
    WRAPPER_FAILED,
    may_have_failed_to_start,
    wrapped_containers,
)
from rebatch.core.model.job import Phase
from rebatch.core.model.verdict import Cause, Verdict
from rebatch.core.policy import Rule
from rebatch.core.units import DAY_S

_MESSAGE_CHARS = 500
_LINES_OF_DETAIL = 3  # after an error, in which a program may say how much it wanted

_QUOTA_NAME = re.compile(r"Quota:? ['\"]?([A-Z][A-Z0-9_-]{1,80})\b")
_QUOTA_LIMIT = re.compile(r"limit: ?([0-9]{1,15}(?:\.[0-9]{1,6})?)", re.IGNORECASE)
_QUOTA_WANTED = re.compile(r"wanted: ?([0-9]{1,15})")
_REGION = re.compile(r"in region [a-z0-9-]{1,40}")
_ZONE = re.compile(r"\b[a-z]{2,20}-[a-z]{4,12}[0-9]{1,2}-[a-z]\b")
_LEAD_IN = re.compile(r"description - |latest message example: |creation failed: ")

_NO_TOOLS = f"rebatch: {LACKS_TOOLS}"
_NO_SHELL = re.compile(
    r"(?:exec:? \\?\"?|stat |executable file `)/bin/sh\b.{0,40}(?:no such file|not found)", re.IGNORECASE
)


def needs_log(task: Task, job: Job, rules: Sequence[Rule]) -> bool:
    """Whether the log could change the verdict. Logs are scarce: a project may make 60 queries a minute."""
    code = _task_exit_code(task)
    if command := _command_end(job, code, None):
        code = command.exit_code
    for rule in rules:
        if _applies(rule, code):
            return bool(rule.log)
    return not (_code_tells_cause(code) or explains(task.report, code))


def diagnose(task: Task, job: Job, log: str | None, rules: Sequence[Rule], *, quote_logs: bool = False) -> Verdict:
    """Why a FAILED task failed. `log` is the end of its log, or None if none could be had."""
    if looks_stopped(task) and (days := days_reached(job, task.last_seconds)):
        return out_of_days(days)
    code, own_log = _task_exit_code(task), Log(log, job, task.position, quote_logs)
    if code is None:
        code = {each.position: _task_exit_code(each) for each in job.status.quoted_tasks}.get(task.position)
    if not (command := _command_end(job, code, log)):
        return _diagnose(task, rules, code, own_log, f"exit code {code}")
    if command.missing_output:
        absent = Hit(command.missing_output, "does not exist")
        return own_log.verdict(Cause.MISSING_OUTPUT, 0, absent, lead="exit code 0", kind="a required output is absent")
    ending = command.code_unknown or f"exit code {command.exit_code}"
    verdict = _diagnose(task, rules, command.exit_code, own_log._replace(text=command.log), ending)
    code = None if command.code_unknown else verdict.exit_code
    return replace(verdict, exit_code=code, engine_can_judge=command.reaches_engine)


def _command_end(job: Job, code: int | None, log: str | None) -> CommandEnd | None:
    """How the user's command ended, if an engine's script ran it and was made to report that."""
    engine = engine_of(job)
    reported = code is not None and not _is_batch_code(code) and engine.reports_command(job)
    return engine.command_end(code, log) if reported else None


def _diagnose(task: Task, rules: Sequence[Rule], code: int | None, log: Log, ending: str) -> Verdict:
    """`ending` is how the evidence words the exit code."""
    job = log.job
    verdict = _by_rules(code, log, rules, ending) or by_report(task.report, code, job, ending)
    if verdict is None and code is not None and _code_tells_cause(code):
        verdict = _by_plain_code(code)
    if verdict is None:
        verdict = _by_missing_shell(job, code, log.text) or _by_log(code, log)
    if verdict is None and code is not None:
        verdict = _by_other_code(code, log, ending)
    if verdict is None:  # What kept the job from its VMs explains only a task that never had one.
        stated = None if task.seconds else _stated_reason(job)
        verdict = stated or Verdict(Cause.INFRASTRUCTURE, "the task failed with no exit code")
    if verdict.cause is Cause.TIMEOUT:
        verdict = verdict.with_timed_out(time_limit_hit(job, task.last_seconds))
    if log.text is None and needs_log(replace(task, exit_code=code), job, rules):
        verdict = replace(verdict, evidence=f"{verdict.evidence}; no log could be read")
    return verdict


def needs_agent_log(job: Job) -> bool:
    """For a job with no failed task: whether it FAILED, and the log of Batch's agent could say more than its events."""
    # A silent agent is only a symptom: an old agent, a failed mount and a failed driver install all show so.
    silent = (re.search(patterns.AGENT_SILENT, event.text, re.IGNORECASE) for event in _news(job))
    return job.status.phase is Phase.FAILED and (_stated_reason(job) is None or any(silent))


def unclear_tasks(job: Job, tasks: Sequence[Task], rules: Sequence[Rule]) -> list[int] | None:
    """The failed tasks whose logs could change their cause. An empty list asks for the agent's, and None for none."""
    failed = [task for task in tasks if task.state == "FAILED"]
    if not failed:
        return [] if needs_agent_log(job) else None
    return [task.position for task in failed if needs_log(task, job, rules)] or None


def diagnose_job(job: Job, log: str | None = None, *, quote_logs: bool = False) -> Verdict:
    """Why a job FAILED with no failed task. `log` is that of Batch's agent."""
    started, ended = job.status.running_since, job.status.last_event_at
    if days := ended_after_days(job):
        return out_of_days(days)
    if log and needs_agent_log(job) and (logged := _by_log(None, Log(log, job, 0, quote_logs))):
        return replace(logged, by_agent=True)
    if stated := _stated_reason(job):
        return stated
    if started is not None:
        return Verdict(Cause.INFRASTRUCTURE, "the job failed while running, with no failed task and no reason given")
    if job.status.queued_at and ended - job.status.queued_at >= 2 * DAY_S * NEARLY:
        return Verdict(Cause.STALLED, "Batch ended the job after two days in its queue, with no reason given")
    fix = "Look in the job's batch_agent_logs, and check its network, VM image and service account."
    return Verdict(Cause.MISCONFIGURED, "the job failed before it ran, with no reason given", fix=fix)


def queue_trouble(job: Job) -> tuple[Verdict, float] | None:
    """The lack of capacity or quota that a job has met in its latest wait, and when Batch last said so."""
    if job.status.phase is Phase.RUNNING or job.status.running_since is not None:
        return None
    troubles = [(verdict, event.at) for event in _news(job) if (verdict := _shortage(event.text, job))]
    return max(reversed(troubles), key=lambda trouble: trouble[0].hopeless, default=None)


def diagnose_wait(job: Job) -> Verdict | None:
    """Whatever a queued job's events say is wrong, with the faults that Batch works around by itself."""
    trouble = queue_trouble(job)
    return trouble[0] if trouble else _stated_reason(job)


def diagnose_refusal(status: int, message: str) -> Verdict:
    """A CreateJob refusal that will not pass: 400, 403 or 404."""
    fix = _setup_fix(message) or _setup_fix({403: "permission", 404: "not found"}.get(status, "invalid"))
    evidence = f"Batch refused the job ({status}): {one_line(message, most=_MESSAGE_CHARS)}"
    return Verdict(Cause.MISCONFIGURED, evidence, fix=fix, machine_rejected=_rejects_machine(message))


def _task_exit_code(task: Task) -> int | None:
    if task.exit_code is not None:
        return task.exit_code
    event = task.event.lower()
    return next((code for words, code in patterns.REASONS.items() if words in event), None)


def _is_batch_code(code: int | None) -> bool:
    return code is not None and code in patterns.BATCH_CODES


def _code_tells_cause(code: int | None) -> bool:
    return code == patterns.SIGKILL or _is_batch_code(code)


def _applies(rule: Rule, code: int | None) -> bool:
    return code in rule.exit_codes if rule.exit_codes else not _is_batch_code(code)


def deciding_rule(code: int | None, log: str | None, rules: Sequence[Rule]) -> tuple[Rule | None, Hit | None]:
    """The first of the policy's rules that holds, and the line that it matches if it has a pattern."""
    for rule in rules:
        if not _applies(rule, code):
            continue
        if not rule.log:
            return rule, None
        if log and (hit := find_pattern(rule.log, log)):
            return rule, hit
    return None, None


def _by_rules(code: int | None, log: Log, rules: Sequence[Rule], ending: str) -> Verdict | None:
    rule, hit = deciding_rule(code, log.text, rules)
    if rule is None:
        return None
    if hit is None:
        return with_what_ran_out(Verdict(rule.cause, f"{ending}, by a rule of the policy", code), log.job, [])
    verdict = log.verdict(rule.cause, code, hit, kind="the log shows a match for a rule of the policy")
    return with_what_ran_out(verdict, log.job, [hit.line])


@lru_cache(maxsize=64)
def _by_plain_code(code: int) -> Verdict:
    cause, meaning = patterns.EXIT_CODES.get(code, (Cause.INFRASTRUCTURE, "a failure of Batch's own"))
    return Verdict(cause, f"exit code {code}: {meaning}", code)


def _by_missing_shell(job: Job, exit_code: int | None, log: str | None) -> Verdict | None:
    """Recognises an image that lacks the /bin/sh for rebatch's wrapper. With no log, Docker's exit code has to do."""
    if not wrapped_containers(job.json):
        return None
    by_code_alone = log is None and may_have_failed_to_start(job.json)
    if job.is_wrapped_whole and exit_code == WRAPPER_FAILED and (by_code_alone or _NO_TOOLS in (log or "")):
        evidence = "the image lacks the commands by which a shell keeps its variables"
    elif log and _NO_SHELL.search(log):
        evidence = "the image has no /bin/sh"
    elif exit_code == patterns.NOT_FOUND and by_code_alone:
        evidence = f"exit code {exit_code}, as when the image has no /bin/sh"
    else:
        return None
    fix = "Use an image that has a shell: replay with --image-tag, or submit with --continue."
    if job.has_sheet:
        return Verdict(Cause.MISCONFIGURED, f"{evidence}, which gives a task its row", exit_code, fix=fix)
    if job.is_wrapped_whole:
        return Verdict(Cause.MISCONFIGURED, f"{evidence}, so no wrapper can start", exit_code, fix=fix, no_shell=True)
    evidence = f"{evidence}, which a retry of part of an array needs"
    return Verdict(Cause.MISCONFIGURED, evidence, exit_code, fix=f"{fix} {WITHOUT_A_WRAPPER}.", no_shell=True)


def _by_log(code: int | None, log: Log) -> Verdict | None:
    if not log.text:
        return None
    reading = read_tail(log.text)
    if not reading.signs:
        if reading.error and _is_refused_by_volume(reading.error.hit.line, log.job):
            return _by_sign(REFUSED_WRITE, reading.error.hit, code, log)
        return None
    sign, hit = reading.deciding_sign()
    verdict = _by_sign(sign, hit, code, log)
    after = reading.lines[reading.lines.index(hit.line) + 1 :][:_LINES_OF_DETAIL]
    verdict = with_what_ran_out(verdict, log.job, [hit.line for _, hit in reading.deciding_signs()], after)
    return with_fixed_heap(verdict, log.job, log.position, log.text, reading.lines)


def _by_sign(sign: Sign, hit: Hit, code: int | None, log: Log) -> Verdict:
    verdict = log.verdict(sign.cause, code, hit, kind=f"the log shows {sign.name}")
    return replace(verdict, fix=sign.fix, hopeless=sign.hopeless).with_ran_out(sign.memory)


def _is_refused_by_volume(line: str, job: Job) -> bool:
    """The sign knows only paths under /mnt, and a container may see a volume anywhere."""
    refused = search(REFUSED, line) and not search(REFUSED_WRITE.unless, line)
    return bool(refused and volume_holding(job, written_path(line)))


def _by_other_code(code: int, log: Log, ending: str) -> Verdict:
    if code == patterns.DOCKER_FAILED and (log.job.images or not log.job.runnables):
        return Verdict(Cause.MISCONFIGURED, f"{ending}: docker could not start the container", code, fix=IMAGE_FIX)
    meaning = patterns.USUAL_MEANINGS.get(code, "")
    if log.text and (error := read_tail(log.text).error):
        return log.verdict(
            Cause.APPLICATION, code, error.hit, lead=ending, kind=kind_of_error(error.hit.line) or meaning
        )
    return Verdict(Cause.APPLICATION, f"{ending}: {meaning}" if meaning else ending, code)


def _news(job: Job) -> list[Event]:
    """The events since the job last started to wait or to run: it has got over what came before."""
    since = job.status.running_since or job.status.queued_at
    return [event for event in job.status.events if event.at >= since or not event.at]


def _stated_reason(job: Job) -> Verdict | None:
    """The latest fault in the job's events; of several shortages, the worst."""
    for event in reversed(_news(job)):
        if _shortage(event.text, job):
            if trouble := queue_trouble(job):
                return trouble[0]
        elif fault := _fault(event.text):
            return fault
    return None


@lru_cache(maxsize=256)
def _fault(text: str) -> Verdict | None:
    if quoted_task(text):
        return None
    # A job's own name may hold any word.
    text = re.sub(r"^Job state is set from \w+ to \w+( for job \S+?(\.|$))?", "", text)
    message = one_line(_LEAD_IN.split(text)[-1].partition(", VM state for instance")[0], most=_MESSAGE_CHARS)
    if re.search(patterns.PASSING_EVENT, text, re.IGNORECASE):
        return Verdict(Cause.INFRASTRUCTURE, message)
    fix = _setup_fix(text)
    return Verdict(Cause.MISCONFIGURED, message, fix=fix, machine_rejected=_rejects_machine(text)) if fix else None


def _rejects_machine(text: str) -> bool:
    return bool(re.search(patterns.MACHINE_REJECTED, text, re.IGNORECASE))


def _setup_fix(text: str) -> str:
    """Empty if the text reports no fault in the job's set-up."""
    return next((fix for says, fix in patterns.SETUP_FIXES.items() if re.search(says, text, re.IGNORECASE)), "")


def _shortage(text: str, job: Job) -> Verdict | None:
    cause = _shortage_cause(text)
    if cause is Cause.CAPACITY:
        zone = _ZONE.search(_LEAD_IN.split(text)[-1])
        return Verdict(cause, f"Compute Engine has no capacity for the job's VMs{f' in {zone[0]}' if zone else ''}")
    if cause is Cause.QUOTA:
        # One event may list several quotas.
        parts = [text[name.start() :][:_MESSAGE_CHARS] for name in _QUOTA_NAME.finditer(text)]
        quotas = [_quota("Quota" + part.split("Quota")[1], job) for part in parts] or [_quota(text, job)]
        return max(quotas, key=lambda verdict: verdict.hopeless)
    return None


@lru_cache(maxsize=256)
def _shortage_cause(text: str) -> Cause | None:
    text = re.sub(r"(projects|jobs)/[\w-]+", "", text)  # names may hold any word
    if re.search(patterns.QUOTA, text, re.IGNORECASE):
        return Cause.QUOTA
    return Cause.CAPACITY if re.search(patterns.CAPACITY, text, re.IGNORECASE) else None


def _quota(text: str, job: Job) -> Verdict:
    named, limit, wanted = _QUOTA_NAME.search(text), _QUOTA_LIMIT.search(text), _QUOTA_WANTED.search(text)
    name, region = named[1] if named else "", _REGION.search(text)
    all_regions = "globally" in text or name.endswith("ALL_REGIONS")
    place = " globally" if all_regions else f" {region[0]}" if region else ""
    subject = f"quota {name}" if name else "a quota"
    evidence, hopeless = f"{subject} is used up{place}", False
    if limit:
        allowed, needed = float(limit[1]), int(wanted[1]) if wanted else one_vm_wants(job, name)
        hopeless = allowed == 0 or allowed < needed
        short = f", and the job needs {needed:,.0f} to start" if 0 < allowed < needed else ""
        evidence = f"{subject} is {allowed:,.0f}{place}{short if hopeless else ', all in use'}"
    fix = f"Ask for more of {subject} under IAM & Admin > Quotas, or use other machines or another region."
    return Verdict(Cause.QUOTA, evidence, fix=fix, hopeless=hopeless, all_regions=all_regions).with_ran_out(name)
