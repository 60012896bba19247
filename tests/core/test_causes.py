import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from google.cloud import batch_v1

from rebatch.core.diagnosis.classify import (
    diagnose,
    diagnose_job,
    diagnose_refusal,
    diagnose_wait,
    needs_log,
    queue_trouble,
)
from rebatch.core.diagnosis.patterns import SETUP_FIXES
from rebatch.core.job.status import JobStatus
from rebatch.core.job.tasks import Task, task_of
from rebatch.core.job.view import Job
from rebatch.core.model.job import Phase
from rebatch.core.model.verdict import Cause
from rebatch.core.policy import Rule

DATA = Path(__file__).parents[1] / "data"
CASES = [json.loads(line) for file in sorted(DATA.glob("failures*.jsonl")) for line in file.read_text().splitlines()]
DAY = 86_400


def failed(code=1, **fields):
    return Task(0, "FAILED", code, **fields)


def job_of(policy=None, **spec):
    return {"taskGroups": [{"taskSpec": spec}], "allocationPolicy": {"instances": [{"policy": policy or {}}]}}


def job_saying(state, events, **policy):
    def stamp(at):
        return datetime.fromtimestamp(at, UTC).isoformat()

    listed = [{"description": text, "eventTime": stamp(at)} for at, text in events.items()]
    return job_of(policy) | {"createTime": stamp(1), "status": {"state": state, "statusEvents": listed}}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reported_failures(case):
    job, log = case["job"], case["log_tail"]
    tasks = [task_of(batch_v1.Task.pb(batch_v1.Task.from_json(json.dumps(task)))) for task in case["tasks"]]
    verdicts = [
        diagnose(task, Job(job), log, ()) for task in tasks or JobStatus(job).named_tasks if task.state == "FAILED"
    ]
    if JobStatus(job).phase is Phase.FAILED and not verdicts:
        verdicts = [diagnose_job(Job(job), log)]
    if JobStatus(job).phase is Phase.QUEUED:
        verdicts = [diagnose_wait(Job(job))]
    causes = [verdict.cause for verdict in verdicts]
    assert causes == ([] if case["expected"] in ("none", "cancelled") else [case["expected"]])


DAEMON = "docker: Error response from daemon: "
LOGS = {
    Cause.OUT_OF_MEMORY: [
        "Traceback (most recent call last):\n  File 'a.py', line 1\nMemoryError",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB for an array",
        "MemoryError\n\nDuring handling of the above exception, another exception occurred:\n\nValueError: no data",
        "subprocess.CalledProcessError: Command 'bwa' died with <Signals.SIGKILL: 9>.",
        "OSError: [Errno 12] Cannot allocate memory",
        "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes",
        "# There is insufficient memory for the Java Runtime Environment to continue.\n# See hs_err_pid1.log",
        "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\nAborted",
        "malloc(4096) failed",
        "fatal error: runtime: out of memory\n\n" + "goroutine 1:\nmain.f(0x1)\n\t/a.go:1\ncreated by main.g\n" * 50,
        "memory allocation of 1073741824 bytes failed\nnote: run with `RUST_BACKTRACE=1`",
        "Error: cannot allocate vector of size 7.5 Gb\nExecution halted",
        "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory",
        "a.rb:1:in `*': failed to allocate memory (NoMemoryError)",
        "Out of memory!",
        "ERROR: LoadError: OutOfMemoryError()",
        "Unhandled exception. System.OutOfMemoryException: Exception was thrown.",
        "forrtl: severe (41): insufficient virtual memory",
        "Memory cgroup out of memory: Killed process 41 (python3)",
        "samtools sort: couldn't allocate memory for bam_mem",
        "[bwa_idx_load] Failed to allocate 6274909010 bytes at bwt.c line 452",
        "sort: memory exhausted",
        "g++: fatal error: Killed signal terminated program cc1plus",
        "run.sh: line 4:    12 Killed                  bwa mem",
        "\x1b[31mMemoryError\x1b[0m \ud800",
        "gpu_prep: /usr/local/cuda/bin/tool: out of memory",
    ],
    Cause.DISK_FULL: [
        "java.io.IOException: No space left on device\n\tat a.B.c(B.java:1)",
        "Error: ENOSPC: no space left on device, write",
        'Os { code: 28, kind: StorageFull, message: "" }',
        "sqlite3.OperationalError: database or disk is full",
        "E: You don't have enough free space in /var/cache/apt/archives/.",
        "System.IO.IOException: There is not enough space on the disk.",
        "fasterq-dump: storage exhausted while writing file within file system module",
    ],
    Cause.INFRASTRUCTURE: [
        DAEMON + "toomanyrequests: You have reached your pull rate limit.\nSee 'docker run --help'.",
        DAEMON + 'Get "https://r/v2/": net/http: TLS handshake timeout.',
        DAEMON + "received unexpected HTTP status: 503 Service Unavailable",
        "ctr: failed to resolve reference: read tcp: connection reset by peer",
        "daemonize.Run: mountWithArgs: googleapi: Error 503: backendError",
        "mount.nfs: Connection timed out",
        "requests.HTTPError: 429 Too Many Requests",
        "cat: /mnt/share/a: Stale file handle",
        "E: Could not get lock /var/lib/dpkg/lock-frontend. It is held by process 9",
        "E: Failed to fetch http://mirror/a.deb  503  Service Unavailable",
    ],
    Cause.MISCONFIGURED: [
        DAEMON + "pull access denied for nope, repository does not exist",
        DAEMON + 'could not select device driver "" with capabilities: [[gpu]].',
        DAEMON + "failed to create task: exec: timeout : executable file not found in $PATH",
        "RuntimeError: Found no NVIDIA driver on your system.",
        "mount.nfs: access denied by server while mounting 10.0.0.2:/share",
        "exec /bin/tool: exec format error",
    ],
    Cause.APPLICATION: [
        "Picked up JAVA_TOOL_OPTIONS: -XX:+HeapDumpOnOutOfMemoryError -XX:OnOutOfMemoryError=stop",
        "WARNING: out of memory, using smaller batches\nERROR: bad header",
        "MemoryError caught, falling back to disk\nERROR: bad header",
        "cache: No space left on device\nstep 2\nKeyError: 'id'",
        "cache: No space left on device\n" + "step\n" * 40 + "ERROR: bad header",
        "run.sh: line 4: 12 Killed helper\nValueError: bad id",
        "Killed",
        "cp: error writing '/mnt/share/a': Disk quota exceeded",
        "Error: ENOSPC: System limit for number of file watchers reached",
        "inotify_add_watch: No space left on device",
        "PermissionError: [Errno 13] Permission denied: '/data'",
        "psycopg.OperationalError: connection refused",
        "usage: tool [--low-mem]  use this if you run out of memory",
        "[GC (Allocation Failure) 512K->10K]",
        '"OOMKilled": false',
        "Start gcsfuse/unknown for app google-batch",
        "12:00: W tensorflow/a.cc] libcuda.so.1: cannot open shared object file\nERROR: bad header",
        "cuda " * 200_000,
    ],
}


@pytest.mark.parametrize(
    ("log", "cause"), [pytest.param(log, cause, id=ascii(log[:50])) for cause, logs in LOGS.items() for log in logs]
)
def test_wordings(log, cause):
    verdict = diagnose(failed(), Job({}), log, ())
    assert (verdict.cause, verdict.exit_code, verdict.hopeless) == (cause, 1, False)
    assert verdict.evidence.isprintable()


@pytest.mark.parametrize(
    "log", ["CUDA error: out of memory\nMemoryError", "cupy.cuda.memory.OutOfMemoryError", "CUBLAS_STATUS_ALLOC_FAILED"]
)
def test_more_ram_cannot_help_a_gpu(log):
    verdict = diagnose(failed(), Job({}), log, ())
    assert (verdict.cause, verdict.resource, verdict.hopeless) == (Cause.OUT_OF_MEMORY, "gpu", True)


@pytest.mark.parametrize(
    ("line", "binds", "resource", "hopeless"),
    [
        ("write", [], "boot", False),
        ("write /mnt/disks/work/a", [], "work", False),
        ("write /mnt/disks/workshop/a", [], "boot", False),
        ("copying '/mnt/share/a' to '/mnt/disks/work/a'", [], "work", False),
        ("/mnt/share/run.sh: line 3: echo: write error", [], "boot", False),
        ("write /data/a", ["/mnt/disks/work:/data:rw"], "work", False),
        ("write /mnt/disks/work/a", ["/tmp:/data"], "boot", False),
        ("failed to register layer: write /mnt/disks/work/a", [], "boot", False),
        ("write /mnt/disks/bucket/a", [], "boot", False),
        ("write /mnt/share/a", [], "", True),
        ("write /mnt/disks/ref/a", [], "ref", True),
        ("write /dev/shm/a", [], "", True),
    ],
)
def test_which_disk_filled(line, binds, resource, hopeless):
    job = job_of(
        {"disks": [{"deviceName": "work", "newDisk": {}}, {"deviceName": "ref", "existingDisk": "d"}]},
        runnables=[{"container": {"volumes": binds}}],
        volumes=[
            {"deviceName": "work", "mountPath": "/mnt/disks/work/"},
            {"deviceName": "ref", "mountPath": "/mnt/disks/ref"},
            {"gcs": {}, "mountPath": "/mnt/disks/bucket"},
            {"nfs": {}, "mountPath": "/mnt/share"},
        ],
    )
    verdict = diagnose(failed(), Job(job), f"{line}: No space left on device", ())
    assert (verdict.cause, verdict.resource, verdict.hopeless) == (Cause.DISK_FULL, resource, hopeless)


@pytest.mark.parametrize(("ran", "limit"), [(3590, "task"), (1300, "2"), (61, "0"), (0, "0")])
def test_which_time_limit_was_hit(ran, limit):
    job = job_of(maxRunDuration="3600s", runnables=[{"timeout": "60s"}, {}, {"timeout": "1200s"}])
    assert diagnose(failed(50005, last_seconds=ran), Job(job), None, ()).resource == limit


RULES = (Rule(Cause.OUT_OF_MEMORY, (139,)), Rule(Cause.INFRASTRUCTURE, log="^reset"))


@pytest.mark.parametrize(
    ("code", "rules", "needed", "cause"),
    [
        (137, (), False, Cause.OUT_OF_MEMORY),
        (1, (), True, Cause.APPLICATION),
        (139, RULES, False, Cause.OUT_OF_MEMORY),
        (137, RULES, True, Cause.INFRASTRUCTURE),
        (50001, RULES, False, Cause.PREEMPTED),
        (50002, (Rule(Cause.OUT_OF_MEMORY, (50002,), "peer"),), True, Cause.OUT_OF_MEMORY),
        (50099, (), False, Cause.INFRASTRUCTURE),
    ],
)
def test_rules_come_first(code, rules, needed, cause):
    assert needs_log(failed(code), Job({}), rules) is needed
    assert diagnose(failed(code), Job({}), "start\nreset by peer", rules).cause is cause
    assert ("no log" in diagnose(failed(code), Job({}), None, rules).evidence) is needed


def test_a_quote_is_short_and_holds_no_variables():
    job = job_of(environment={"variables": {"TOKEN": "s3cret-token", "N": "1"}})
    log = f"{'x' * 500} 1 s3cret-token: out of memory {'y' * 500}"
    evidence = diagnose(failed(), Job(job), log, (), quote_logs=True).evidence
    assert "1 ${TOKEN}: out of memory" in evidence
    assert len(evidence) == 200


def test_tasks_that_failed_alike_get_equal_verdicts():
    logs = [f"2026-01-01T10:00:0{n}Z run.sh: line 4:  {n} Killed bwa" for n in (1, 2)]
    assert diagnose(failed(event="on a"), Job({}), logs[0], ()) == diagnose(failed(event="on b"), Job({}), logs[1], ())


def test_a_task_with_no_code_takes_only_its_own_from_the_job():
    job = job_saying("FAILED", {5: 'task with index 0 failed due to the following task event: "with exit code 137."'})
    assert diagnose(failed(None), Job(job), "", ()).cause is Cause.OUT_OF_MEMORY
    assert diagnose(Task(1, "FAILED"), Job(job), "", ()).cause is Cause.INFRASTRUCTURE


STOCKOUT = "Batch Error: code - CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED, description - none left"
STARTED = "Job state is set from SCHEDULED to RUNNING for job projects/1/locations/r/jobs/invalid-stockout."
ENDED = "Job state is set from SCHEDULED to FAILED for job projects/1/locations/r/jobs/invalid-stockout."


@pytest.mark.parametrize(
    ("events", "cause", "hopeless"),
    [
        ({2 * DAY: ENDED}, Cause.STALLED, False),
        ({5: STOCKOUT, 2 * DAY: ENDED}, Cause.CAPACITY, False),
        ({5: STARTED, 14 * DAY: ENDED}, Cause.TIMEOUT, True),
        ({3: STOCKOUT, 5: STARTED, 3 * DAY: ENDED}, Cause.INFRASTRUCTURE, False),
        ({3: STOCKOUT, 5: "Batch Error: code - CODE_GCE_BAD_REQUEST", 9: ENDED}, Cause.MISCONFIGURED, False),
        ({5: "Batch Error: code - CODE_GCE_INTERNAL_ERROR", 9: ENDED}, Cause.INFRASTRUCTURE, False),
    ],
)
def test_a_job_with_no_failed_task(events, cause, hopeless):
    verdict = diagnose_job(Job(job_saying("FAILED", events)))
    assert (verdict.cause, verdict.hopeless) == (cause, hopeless)


@pytest.mark.parametrize(
    ("text", "evidence", "hopeless"),
    [
        ("Quota 'CPUS' exceeded.  Limit: 64.0 in region r1.", "quota CPUS is 64 in region r1, all in use", False),
        ("Quota 'CPUS' exceeded.  Limit: 0.0 globally.", "quota CPUS is 0 globally", True),
        ("Quota 'CPUS' exceeded.  Limit: 24.0", "quota CPUS is 24, and the job needs 32 to start", True),
        (
            "inadequate quotas [Quota: GPUS, limit: 4, usage: 4, wanted: 1. Quota: CPUS, limit: 8, wanted: 32.]",
            "quota CPUS is 8, and the job needs 32 to start",
            True,
        ),
    ],
)
def test_quotas(text, evidence, hopeless):
    verdict, at = queue_trouble(Job(job_saying("QUEUED", {5: text}, machineType="n2-standard-32")))
    assert (verdict.evidence, verdict.resource, verdict.hopeless, at) == (evidence, "CPUS", hopeless, 5)


def test_the_latest_trouble_counts_unless_one_is_hopeless():
    busy, none = "Quota 'CPUS' exceeded. Limit: 9.0", "Quota 'CPUS' exceeded. Limit: 0.0"
    assert queue_trouble(Job(job_saying("QUEUED", {9: STOCKOUT, 5: busy})))[0].cause is Cause.CAPACITY
    assert queue_trouble(Job(job_saying("QUEUED", {9: STOCKOUT, 5: none})))[0].cause is Cause.QUOTA
    requeued = {3: STOCKOUT, 5: STARTED, 7: "Job state is set from RUNNING to QUEUED"}
    assert queue_trouble(Job(job_saying("QUEUED", requeued))) is None


@pytest.mark.parametrize(
    ("status", "message", "fix"),
    [
        (403, "caller does not have access to act as the specified service account: a@b", "job_service_accounts"),
        (400, 'machine_type "n2-standard-4" cannot satisfy compute_resource', "machine type"),
        (403, "no", "Grant"),
        (400, "no", "Correct the job"),
    ],
)
def test_refusals(status, message, fix):
    verdict = diagnose_refusal(status, message)
    assert verdict.cause is Cause.MISCONFIGURED
    assert message in verdict.evidence
    assert fix in verdict.fix


@pytest.mark.parametrize(
    ("message", "rejected"),
    [
        ("CODE_MACHINE_TYPE_NOT_FOUND, description - n1-standard-1 in region europe-west8 is not available.", True),
        ("Invalid value: Machine type with name 'n1-standard-1' does not exist in zone 'europe-west8-a'.", True),
        ("No zone supports all of the provided instance templates.", True),
        ('machine_type "c3d-highcpu-4" cannot satisfy compute_resource cpu_milli:4000 memory_mib:8192', True),
        ("The resource 'projects/p/global/networks/default' was not found", False),
        ("Disk cannot be smaller than the chosen image (30.0 GB).", False),
    ],
)
def test_a_rejected_machine_type_is_marked(message, rejected):
    event = f"Job gets non-retryable information Batch Error: code - CODE_GCE_BAD_REQUEST, description - {message}"
    assert diagnose_refusal(400, message).machine_rejected is rejected
    assert diagnose_job(Job(job_saying("FAILED", {5: event, 9: ENDED}))).machine_rejected is rejected


@pytest.mark.parametrize(
    ("text", "all_regions"),
    [
        ("Quota 'CPUS' exceeded.  Limit: 8.0 globally.", True),
        ("Quota 'GPUS_ALL_REGIONS' exceeded.", True),
        ("Quota 'CPUS' exceeded.  Limit: 8.0 in region r1.", False),
    ],
)
def test_a_quota_for_all_regions_is_marked(text, all_regions):
    assert queue_trouble(Job(job_saying("QUEUED", {5: text})))[0].all_regions is all_regions


SETUP_MESSAGES = [  # an example and a look-alike of each, in order
    ("No VM has agent reporting correctly within the time window", "The agent is reporting"),
    ("caller does not have access to act as the specified service account", "Service account a@b was not found"),
    ("Constraint constraints/compute.vmExternalIpAccess violated", "Invalid value for field 'policy'"),
    ("Compute Engine API has not been used in project 1 before", "Required permission for 'Compute API'"),
    ("Required 'compute.subnetworks.use' permission", "Disk of 403 GB is invalid"),
    ("machine type n1-standard-1 is not available", "The machine image 'a' was not found"),
    ("The resource 'networks/default' was not found", "Machine type n9-standard-1 does not exist in zone z"),
    ("googleapi: Error 400: maxRunDuration is not supported", "VM 400 was created"),
]


@pytest.mark.parametrize(("fix", "messages"), list(zip(SETUP_FIXES.values(), SETUP_MESSAGES, strict=True)))
def test_each_setup_fault_has_an_example_and_a_look_alike(fix, messages):
    example, look_alike = (diagnose_job(Job(job_saying("FAILED", {5: message, 9: ENDED}))) for message in messages)
    assert example.fix == fix != look_alike.fix
