import json
from pathlib import Path

import pytest
from google.api_core.exceptions import PermissionDenied

from rebatch.cloud.batch import from_json, to_json
from rebatch.core.build.cleaning import clean
from rebatch.core.job.view import Job
from rebatch.core.model.indices import parse_indices
from rebatch.emulators.batch import TaskEnd
from tests.cli.job_parts import instance, task_spec, variables
from tests.cli.on_call import ESCAPE, rebatch, rebatch_json, said
from tests.world import job

DATA = Path(__file__).parents[1] / "data"
CASES = [json.loads(line) for file in sorted(DATA.glob("failures*.jsonl")) for line in file.read_text().splitlines()]
NAME = "projects/example-project/locations/us-central1/jobs/work"
STOCKOUT = "Batch Error: code - CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED, description - not enough resources"
NAMES_7 = (
    "Job state is set from RUNNING to FAILED for job work. Job failed due to task failure. Specifically, task with "
    'index 7 failed due to the following task event: "Task state is updated from RUNNING to FAILED with exit code 137."'
)
NO_ENTRYPOINT = {"runnables": [{"container": {"imageUri": "worker:1"}}]}
INDIVISIBLE = {"runnables": [{"container": {"imageUri": "worker:1", "options": "--entrypoint=work"}}]}


def described(state, events=(), counts=None, **options):
    """`events` are (hour, text)."""
    status = {
        "state": state,
        "statusEvents": [{"description": text, "eventTime": f"2026-03-04T{hour:02}:00:00Z"} for hour, text in events],
        "taskGroups": {"group0": {"counts": counts or {}}},
    }
    return job(**options) | {"name": NAME, "uid": "work-1", "createTime": "2026-03-04T00:00:00Z", "status": status}


def listing(ends, of=NAME):
    """From index to an exit code or a state."""

    def status(end):
        if isinstance(end, str):
            return {"state": end}
        return {"state": "FAILED", "statusEvents": [{"taskState": "FAILED", "taskExecution": {"exitCode": end}}]}

    return [{"name": f"{of}/taskGroups/group0/tasks/{index}", "status": status(end)} for index, end in ends.items()]


@pytest.fixture
def explain(save):
    def run(batch_job, ends=None, *options, policy=None):
        tasks = [] if ends is None else ["--tasks", save("tasks.json", listing(ends))]
        policies = ["--policy", save("policy.yaml", policy)] if policy else []
        return rebatch_json("explain", save("job.json", batch_job), *tasks, *policies, *options)

    return run


def brief(answer):
    return [(finding["indices"], finding["cause"], finding["action"]) for finding in answer["findings"]]


def rerun(finding):
    return variables(finding["next_job"]).get("REBATCH_TASK_INDICES")


def memory(finding):
    return int(task_spec(finding["next_job"])["computeResource"]["memoryMib"])


@pytest.mark.parametrize("suffix", ["json", "yaml"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reported_failures(save, case, suffix):
    files = save(f"job.{suffix}", case["job"]), "--tasks", save(f"tasks.{suffix}", case["tasks"])
    findings = rebatch_json("explain", *files, "--log", save("log.txt", case["log_tail"]))["findings"]
    assert [each["cause"] for each in findings] == (
        [] if case["expected"] in ("none", "cancelled") else [case["expected"]]
    )
    assert all(each["evidence"] and bool(each["next_job"]) == (each["action"] == "retry") for each in findings)
    if quote := case.get("quote"):
        lines = findings[0]["error_lines"]
        assert any(quote in line for line in lines) and len(lines) <= 3 and max(map(len, lines)) <= 300


@pytest.mark.parametrize("tasks", [1, 200])
def test_steps_move_a_large_job(explain, tasks):
    spec = job(tasks=tasks, machine="c2-standard-60", cpus=60, memory=240 * 1024, labels={"step": "align"})
    instance(spec)["policy"]["bootDisk"] = {"sizeGb": "100"}
    policy = (Path(__file__).parents[2] / "infra/policies/genomics.yaml").read_text()
    (finding,) = explain(spec, None, "--exit-code", "137", policy=policy)["findings"]
    vm = instance(finding["next_job"])["policy"]
    assert (vm["machineType"], memory(finding), vm["bootDisk"]["sizeGb"]) == ("c2d-highmem-56", 448 * 1024, "150")


def test_an_array_is_grouped_by_cause_action_and_shape(explain):
    ends = {0: "SUCCEEDED", 1: 50001, 2: 137, 3: 1, 4: 2, 5: 50001, 6: "UNEXECUTED", 7: "UNEXECUTED"}
    answer = explain(described("FAILED", tasks=8, parallelism="1"), ends)
    assert brief(answer) == [
        ("1,5", "preempted", "retry"),
        ("2", "out_of_memory", "retry"),
        ("3-4", "application", "fail"),
        ("6-7", "infrastructure", "retry"),
    ]
    preempted, starved, buggy, unexecuted = answer["findings"]
    assert [(rerun(each), memory(each)) for each in (preempted, starved, unexecuted)] == [
        ("1 5", 4096),
        ("2", 8192),
        ("6 7", 4096),
    ]
    assert "exit code 1" in buggy["evidence"] and "exit code 2" in buggy["evidence"]
    assert "UNEXECUTED" in unexecuted["evidence"]
    assert variables(unexecuted["next_job"])["REBATCH_ATTEMPT"] == "1"


@pytest.mark.parametrize("group", [{}, {"schedulingPolicy": "IN_ORDER"}])
def test_an_array_without_its_tasks_reports_only_the_one_that_is_named(explain, group):
    answer = explain(described("FAILED", [(1, NAMES_7)], {"FAILED": "3", "SUCCEEDED": "7"}, tasks=10, **group))
    assert brief(answer) == [("7", "out_of_memory", "retry")]
    assert rerun(answer["findings"][0]) == "7"
    assert "gcloud batch tasks list --job work --location us-central1" in answer["notes"][0]


def test_tasks_that_nothing_tells_of_are_not_reported(explain):
    failed = described("FAILED", counts={"FAILED": "1", "SUCCEEDED": "9"}, tasks=10)
    answer = explain(failed, {4: 50001})
    assert (brief(answer), answer["notes"]) == ([("4", "preempted", "retry")], [])
    answer = explain(failed)
    assert answer["findings"] == [] and "--tasks" in answer["notes"][0]


@pytest.mark.parametrize(
    ("options", "code", "expected", "why"),
    [
        ({}, 137, ("1", "out_of_memory", "retry"), "free slot"),
        ({}, 50002, ("1", "infrastructure", "wait"), "may still be running"),
        ({"requireHostsFile": True}, 50001, ("0-2", "preempted", "wait"), "gang"),
        ({"schedulingPolicy": "IN_ORDER"}, 137, ("1", "out_of_memory", "wait"), "IN_ORDER"),
        ({"task_spec": {"maxRetryCount": 2}}, 137, ("1", "out_of_memory", "wait"), "Batch's own retry"),
    ],
)
def test_a_failure_in_a_running_job(explain, options, code, expected, why):
    running = described("RUNNING", tasks=3, **{"parallelism": "1"} | options)
    answer = explain(running, {0: "RUNNING", 1: code, 2: "PENDING"})
    assert brief(answer) == [expected]
    assert why in answer["findings"][0]["reason"]
    assert bool(answer["findings"][0]["next_job"]) == (expected[2] == "retry")


def test_a_queued_job_waits_until_its_patience_ends_and_then_moves(explain):
    assert explain(described("QUEUED"))["findings"] == []
    assert brief(explain(described("QUEUED", [(5, STOCKOUT)]))) == [("0", "capacity", "wait")]
    policy = "sites: [{name: iowa, region: us-central1}, {name: ohio, region: us-east5}]"
    answer = explain(described("QUEUED", [(7, STOCKOUT)]), policy=policy)
    assert brief(answer) == [("0", "capacity", "retry")]
    assert "region us-central1 → us-east5" in answer["findings"][0]["changes"]
    assert answer["findings"][0]["next_job"]["allocationPolicy"]["location"] == {
        "allowedLocations": ["regions/us-east5"]
    }


def test_a_move_shows_no_job_that_might_repeat_a_task_that_succeeded(explain):
    (finding,) = explain(described("QUEUED", [(7, STOCKOUT)], {"SUCCEEDED": "2", "PENDING": "1"}, tasks=3))["findings"]
    assert (finding["action"], finding["next_job"]) == ("retry", None)


def test_a_partly_done_array_is_not_moved_if_its_image_might_not_be_wrapped(explain):
    counts = {"SUCCEEDED": "2", "PENDING": "1"}
    queued = described("QUEUED", [(7, STOCKOUT)], counts, tasks=3, task_spec=NO_ENTRYPOINT)
    ends = {0: "SUCCEEDED", 1: "SUCCEEDED", 2: "PENDING"}
    assert brief(explain(queued, ends)) == [("2", "capacity", "wait")]
    assert brief(explain(described("QUEUED", [(7, STOCKOUT)], counts, tasks=3), ends)) == [("2", "capacity", "retry")]


def test_an_image_is_read_for_a_job_in_batch_but_not_for_a_file(explain, world):
    digest = world.cloud.registry.add("worker:1", entrypoint=["work"])
    (finding,) = explain(described("FAILED", tasks=2, task_spec=NO_ENTRYPOINT), {0: "SUCCEEDED", 1: 137})["findings"]
    assert (finding["action"], finding["next_job"]) == ("retry", None) and "own entrypoint" in finding["reason"]
    assert not world.cloud.registry.faults.calls

    world.batch.script = lambda _, position: TaskEnd(137 * position)
    world.submit(job(tasks=2, task_spec=NO_ENTRYPOINT) | {"notifications": []})
    world.wait(100)
    (finding,) = rebatch_json("explain", "work")["findings"]
    container = task_spec(finding["next_job"])["runnables"][0]["container"]
    assert (container["imageUri"], container["commands"][-1]) == (f"worker@{digest}", "work")


def test_an_array_that_cannot_be_divided(explain):
    failed = described("FAILED", tasks=2, task_spec=INDIVISIBLE)
    (finding,) = explain(failed, {0: "SUCCEEDED", 1: 137})["findings"]
    assert finding["action"] == "fail" and "entrypoint" in finding["reason"]
    whole = explain(failed, {0: 50001, 1: 137})["findings"]
    assert [(rerun(each), memory(each)) for each in whole] == [(None, 8192)] * 2
    all_failed = described("FAILED", counts={"FAILED": "2"}, tasks=2, task_spec=INDIVISIBLE)
    assert brief(explain(all_failed, {1: 137})) == [("1", "out_of_memory", "retry")]


def test_a_failed_gang_is_rerun_whole(explain):
    answer = explain(described("FAILED", tasks=3, requireHostsFile=True), {0: 1, 1: 50001})
    assert brief(answer) == [("0-2", "preempted", "retry")]


def test_more_tasks_than_a_retry_holds_are_split(explain):
    large = described("FAILED", tasks=2000, variables={"DATA": "x" * 990_000})
    findings = explain(large, dict.fromkeys(range(1, 2000), 137))["findings"]
    assert len(findings) > 1
    assert [index for each in findings for index in parse_indices(each["indices"])] == list(range(1, 2000))
    assert all(list(map(int, rerun(each).split())) == list(parse_indices(each["indices"])) for each in findings)


def test_a_plain_spec_with_an_exit_code(explain):
    assert brief(explain(job(tasks=5), None, "--exit-code", "137")) == [("0-4", "out_of_memory", "retry")]
    assert explain(job(tasks=5), None, "--exit-code", "0")["findings"] == []


def test_a_partial_retry_speaks_of_original_indices(explain):
    (first,) = explain(described("FAILED", tasks=50), {3: 50001, 20: 50001, 41: 50001})["findings"]
    answer = explain(first["next_job"] | {"name": NAME, "status": {"state": "FAILED"}}, {0: "SUCCEEDED", 1: 137, 2: 1})
    assert brief(answer) == [("20", "out_of_memory", "retry"), ("41", "application", "fail")]
    assert (rerun(answer["findings"][0]), variables(answer["findings"][0]["next_job"])["REBATCH_TASK_COUNT"]) == (
        "20",
        "50",
    )


def test_a_status_with_no_spec_has_no_next_job(explain):
    answer = explain({"status": described("FAILED", [(1, NAMES_7)])["status"]})
    assert brief(answer) == [("7", "out_of_memory", "retry")]
    assert answer["findings"][0]["next_job"] is None


def test_people_are_told_when_rebatch_would_not_act(explain, save, monkeypatch):
    answer = explain(job(labels={"submitter": "cromwell"}), None, "--exit-code", "137")
    assert brief(answer) == [("0", "out_of_memory", "retry")] and "leave it alone" in answer["notes"][0]
    monkeypatch.setenv("REBATCH_POLICY", save("observe.yaml", "mode: observe"))
    answer = explain(job(), None, "--exit-code", "137")
    assert memory(answer["findings"][0]) == 8192 and "observe mode" in answer["notes"][0]


def test_a_log_stays_text(save):
    log = save("log.txt", f"{ESCAPE} No space left on device")
    result = rebatch("explain", save("job.json", job()), "--exit-code", "1", "--log", log)
    assert "\x1b" not in result.output and "[red]boo[/red] No space left" in result.output
    assert "Action retry Changes boot disk 30 GB → 60 GB" in said(result)


@pytest.mark.parametrize(
    ("batch_job", "tasks", "options", "message"),
    [
        (job(), None, [], "job.json: the job has no status"),
        (job(tasks=10**9), None, ["--exit-code", "1"], "correct taskCount"),
        (job(), listing({0: 1}), ["--exit-code", "1"], "not both"),
        (described("FAILED"), listing({0: 1}, f"{NAME}-2"), [], "is not a task of"),
        (described("FAILED"), listing({0: 1}, NAME.replace("example", "other")), [], "is not a task of"),
        (described("FAILED"), listing({3: 1}), [], "task 3 is not one of them"),
        (described("FAILED"), listing({"x": 1}), [], "has no index"),
        (described("FAILED", tasks=2), [{"status": {"state": "FAILED"}}], [], "has no index"),
        (described("FAILED"), listing({0: 1}) + listing({0: 137}), [], "listed twice"),
        (described("FAILED"), listing({0: str(10**12)}), [], "status.state: unknown value"),
        (job(), None, ["--log", "-", "--policy", "-"], "only once"),
        (job(), None, ["--log", "absent.txt"], "absent.txt: cannot be read"),
    ],
)
def test_bad_input(save, batch_job, tasks, options, message):
    listed = [] if tasks is None else ["--tasks", save("tasks.json", tasks)]
    result = rebatch("explain", save("job.json", batch_job), *listed, *options, "--json", status=2)
    assert message in result.stderr and not result.stdout


def test_an_id_needs_a_project(save):
    assert "set REBATCH_PROJECT" in rebatch("explain", "work", status=2).stderr


def failed_in(world):
    world.batch.script = lambda _, index: TaskEnd(1, log="No space left on device") if index == 1 else TaskEnd()
    world.submit(job(tasks=3))
    world.now += 90
    world.batch.advance()


@pytest.mark.parametrize("called", [NAME, "work"])
def test_a_live_job_gets_the_retry_that_the_service_then_makes(world, called):
    failed_in(world)
    (finding,) = rebatch_json("explain", called)["findings"]
    assert (finding["indices"], finding["cause"]) == ("1", "disk_full")
    assert len(world.jobs()) == 1

    world.deliver()
    foretold = world.batch.create(
        "projects/example-project/locations/us-central1", "copy", from_json(finding["next_job"])
    )
    made, foretold = clean(Job(world.jobs()[1])), clean(Job(to_json(foretold)))
    assert made["labels"].pop("rebatch-attempt")[:2] == foretold["labels"].pop("rebatch-attempt")[:2] == "2-"
    assert made == foretold


def test_a_live_job_needs_neither_a_deployment_nor_its_log(world, monkeypatch):
    failed_in(world)
    assert "no job 'other'" in rebatch("explain", "other", status=2).stderr
    monkeypatch.delenv("REBATCH_PROJECT")
    world.cloud.logging.faults.fail("ListLogEntries", PermissionDenied("no"))
    answer = rebatch_json("explain", NAME)
    assert brief(answer) == [("1", "application", "fail")] and "log could not be read" in answer["notes"][0]


def test_a_misplaced_key_gets_a_note_and_a_log_may_hold_any_bytes(save, tmp_path):
    spec = "taskGroups: [{taskSpec: {runnables: [{script: {text: work}}]}}]\nallocationPolicy:\ninstances: [{}]"
    (tmp_path / "task.log").write_bytes(b"caf\xe9 \xff\x00\nwrite error: No space left on device\n")
    answer = rebatch_json("explain", save("job.yaml", spec), "--exit-code", "1", "--log", "task.log")
    assert [finding["cause"] for finding in answer["findings"]] == ["disk_full"]
    assert "job.yaml, line 3: instances: unknown key here: move it under allocationPolicy" in answer["notes"][0]


@pytest.mark.parametrize(
    ("batch_job", "policy", "why"),
    [
        (job(labels={"submitter": "cromwell"}), "mode: act", "Cromwell drives the job"),
        (job() | {"notifications": []}, "mode: act", "the job has not opted in"),
        (job(), "mode: observe", "the policy is in observe mode"),
    ],
)
def test_the_action_is_none_for_a_job_that_would_be_left_alone(save, batch_job, policy, why):
    arguments = "explain", save("job.json", batch_job), "--exit-code", "137", "--policy", save("policy.yaml", policy)
    assert f"Action none, as {why} Otherwise a retry Changes memory" in said(rebatch(*arguments))
    assert rebatch_json(*arguments)["left_alone"] == why
    assert rebatch_json("explain", save("job.json", job()), "--exit-code", "137")["left_alone"] is None


@pytest.mark.parametrize("exit_code", ["0", "137"])
def test_it_says_that_it_checked_no_outputs(save, exit_code):
    declaring = save("job.json", job(variables={"REBATCH_OUTPUTS": "gs://results/a.cram"}))
    assert "No outputs were checked" in said(rebatch("explain", declaring, "--exit-code", exit_code))


def test_a_retry_that_the_run_cannot_afford_waits_for_a_person(explain):
    events = [(0, "Job state is set from SCHEDULED to RUNNING"), (20, "Job state is set from RUNNING to FAILED")]
    failed = described("FAILED", events, machine="a3-highgpu-8g", task_spec={"maxRunDuration": "72000s"})
    answer = explain(failed, {0: 50005})
    assert brief(answer) == [("0", "timeout", "wait")]
    assert "limits.waste_usd" in answer["findings"][0]["reason"]
