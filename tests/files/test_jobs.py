import json

import pytest
import yaml
from google.cloud import batch_v1
from google.protobuf.json_format import MessageToDict, ParseDict

from rebatch.core.errors import BadInput
from rebatch.files import read_job, read_tasks

JOB = {
    "labels": {"sample_id": "a", "camelCase": ""},
    "createTime": "2026-03-01T10:00:00.123456789Z",
    "allocationPolicy": {"instances": [{"policy": {"provisioningModel": "SPOT", "bootDisk": {"type": "pd-ssd"}}}]},
    "taskGroups": [
        {
            "taskCount": "10",
            "taskSpec": {
                "maxRetryCount": 2,
                "maxRunDuration": "3600s",
                "environment": {"variables": {"my_var": "é😀"}},
                "runnables": [{"script": {"text": "echo\n\thi\n"}, "background": True}],
            },
        }
    ],
}
TASKS = [
    {"name": f"projects/p/locations/r/jobs/j/taskGroups/group0/tasks/{index}", "status": {"state": state}}
    for index, state in enumerate(["FAILED", "SOME_NEW_STATE"])
]


def client_json(job):
    return MessageToDict(ParseDict(job, batch_v1.Job.pb()()))


def in_task_spec(text):
    return f"taskGroups:\n- taskSpec:\n    {text}\n"


FORMS = {
    "json": json.dumps(JOB),
    "json with tabs": json.dumps(JOB, indent="\t"),
    "json with a trailing comma": json.dumps(JOB, ensure_ascii=False)[:-1] + ",}",
    "yaml": yaml.safe_dump(JOB),
    "unquoted yaml": yaml.safe_dump(JOB).replace("'2026", "2026").replace("Z'", "Z"),
    "windows": "\ufeff" + yaml.safe_dump(JOB).replace("\n", "\r\n"),
    "markers": f"---\n{yaml.safe_dump(JOB)}---\n",
    "a list of one": json.dumps([JOB]),
    "a request": json.dumps({"job": JOB}),
    "a page": json.dumps({"jobs": [JOB]}),
    "snake case, enum numbers, defaults": json.dumps(batch_v1.Job.to_dict(batch_v1.Job.from_json(json.dumps(JOB)))),
}


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_job(saved, form, strict):
    assert read_job(saved(FORMS[form]), strict=strict).json == JOB == client_json(JOB)


def filled(descriptor, number, choice):
    """Every field of a message, and one member of each oneof, set to a value made from `number`."""

    def value(field):
        if not field.message_type:
            return {field.TYPE_STRING: "x" * number, field.TYPE_BOOL: bool(number)}.get(field.type, number)
        known = {"Duration": f"{number}.50s", "Timestamp": "2026-03-01T00:30:00.1200+01:00"}
        return known.get(field.message_type.name) or filled(field.message_type, number, choice)

    if descriptor.GetOptions().map_entry:
        return {"some_key": value(descriptor.fields_by_name["value"])}
    return {
        field.name: [value(field)] if is_list(field) else value(field)
        for field in descriptor.fields
        if not (oneof := field.containing_oneof) or oneof.fields[choice % len(oneof.fields)] is field
    }


def is_list(field):
    return field.is_repeated and not (field.message_type and field.message_type.GetOptions().map_entry)


@pytest.mark.parametrize("choice", range(3))
@pytest.mark.parametrize("number", [0, 1])
def test_every_field_is_spelled_as_the_client_spells_it(saved, number, choice):
    job = filled(batch_v1.Job.pb().DESCRIPTOR, number, choice)
    assert read_job(saved(json.dumps(job)), strict=True).json == client_json(job)


@pytest.mark.parametrize("value", ["010", "1.10", "yes", "True", "2026-01-31", "1e3", "0x1F", "12:30", "null", ""])
def test_unquoted_text_keeps_its_spelling(saved, value):
    job = read_job(saved(in_task_spec(f"environment:\n      variables:\n        NO: {value}")), strict=True).json
    assert job["taskGroups"][0]["taskSpec"]["environment"]["variables"] == {"NO": value}


def test_json_numbers_keep_their_spelling(saved):
    job = read_job(saved('{"taskGroups": {}, "labels": {"a": 1.10, "b": true}}'), strict=True).json
    assert job == {"taskGroups": [{}], "labels": {"a": "1.10", "b": "true"}}


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("runnables: {container: {commands: ls -l}}", {"runnables": [{"container": {"commands": ["ls -l"]}}]}),
        ("lifecyclePolicies: {action: retry_task}", {"lifecyclePolicies": [{"action": "RETRY_TASK"}]}),
        ("maxRetryCount: '3.0'", {"maxRetryCount": 3}),
        ("maxRunDuration: 1h30m", {"maxRunDuration": "5400s"}),
        ("max_run_duration: {seconds: 60}", {"maxRunDuration": "60s"}),
        ("volumes:", {}),
    ],
)
def test_loose_values(saved, text, spec):
    assert read_job(saved(in_task_spec(text)), strict=True).json == {"taskGroups": [{"taskSpec": spec}]}


def test_v1alpha_fields_are_read_whole(saved):
    selections = {"instanceSelections": {"first": {"machineTypes": ["n2-standard-4"], "rank": 1}}}
    job = JOB | {
        "dependencies": [{"items": {"prepare": "SUCCEEDED"}}],
        "allocationPolicy": {"instanceFlexibilityPolicy": selections},
    }
    assert read_job(saved(yaml.safe_dump(job)), strict=True).json == job


def test_a_deprecated_v1alpha_field_does_not_hide_a_misplaced_key(saved):
    with pytest.raises(BadInput, match=r"line 2: taskGroups\[0\].allocationPolicy: unknown key"):
        read_job(saved("taskGroups:\n- allocationPolicy: {}"), strict=True)


def test_each_key_that_is_left_out_gets_a_warning(saved):
    warnings = []
    path = saved("taskGroups: [{}]\nallocationPolicy:\ninstances: []\nlogsPolicy: {destination: MOON}")
    read_job(path, strict=False, warn=warnings.append)
    assert warnings == [
        f"{path}, line 3: instances: unknown key here: move it under allocationPolicy (it was left out)",
        f"{path}, line 4: logsPolicy.destination: unknown value 'MOON': use one of CLOUD_LOGGING, PATH"
        " (it was left out)",
    ]


def test_many_warnings_are_counted(saved):
    warnings = []
    read_job(saved("taskGroups: [{}]\n" + "".join(f"k{n}: 1\n" for n in range(25))), strict=False, warn=warnings.append)
    assert len(warnings) == 11 and "and 15 more" in warnings[-1]


def test_what_is_newer_than_the_client_is_tolerated_unless_strict(saved):
    path = saved("status: {state: PAUSED, mood: 1}\nlogsPolicy: {destination: MOON}\nnovelty: {a: [b]}")
    assert read_job(path, strict=False).json == {"status": {"state": "PAUSED"}, "logsPolicy": {}}
    with pytest.raises(BadInput, match=r"line 1: status\.state: unknown value 'PAUSED'"):
        read_job(path, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (in_task_spec("maxRetryCont: 1"), "line 3: taskGroups[0].taskSpec.maxRetryCont: unknown key: did you mean max"),
        (in_task_spec("memoryMib: 1"), "move it under computeResource"),
        (json.dumps({"labels": {"a": "😀"}, "lables": {}}, indent="\t"), "line 5: lables: unknown key: did you mean"),
        ("logsPolicy: {destination: CLOUD_LOGING}", "did you mean CLOUD_LOGGING?"),
        ("status: {state: FAILED}", "no taskGroups"),
        (json.dumps({"job": JOB, "jobId": "a"}), "jobId: only the job is read"),
    ],
)
def test_a_job_to_submit_loses_nothing(saved, text, message):
    with pytest.raises(BadInput) as refusal:
        read_job(saved(text), strict=True)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no job"),
        ("[]", "holds no job"),
        ("NAME  STATE\nj     FAILED", "line 1: expected a job"),
        ("kind: Job\nstatus: {failed: 1}", "not a Batch job"),
        (json.dumps(TASKS[0]), "this is a task"),
        (f"[{json.dumps(JOB)},\n{json.dumps(JOB)}]", "line 2: [1]: here is a second job"),
        (json.dumps(JOB, indent=1)[:60], "line 6: not valid JSON"),
        ("taskGroups: [{taskCount: 1,\n task_count: 2}]", "line 2: taskGroups[0].task_count: it cannot stand beside"),
        (in_task_spec("runnables: {script: {}, container: {}}"), "cannot stand beside script"),
        (in_task_spec("computeResource: {memoryMib: 4GB}"), "write a whole number"),
        (in_task_spec("maxRetryCount: 1.5"), "write a whole number"),
        (in_task_spec("maxRetryCount: 1e99"), "out of range"),
        (in_task_spec("maxRunDuration: 60"), "write 60s"),
        (in_task_spec("maxRunDuration: -1s"), "not a duration"),
        ("createTime: 2026-02-30T00:00:00Z", "write a time like"),
        ("status: {state: FAILED.}", "did you mean FAILED?"),
        ('{"taskGroups": {"taskSpec": {"runnables": {"script": {"text": "cd x\nls"}}}}}', "line break within quotes"),
        ("labels:\n\ta: b", "line 2: not valid YAML at '\\ta: b'"),
        ("name:\xa0a\nlabels: {}", "line 1 has a no-break space"),
        ("labels: [a]", "expected keys with values"),
        ('{"labels": {"a": "\\ud800"}}', "half of a \\u surrogate pair"),
    ],
)
def test_a_broken_job(saved, text, message):
    path = saved(text)
    with pytest.raises(BadInput) as refusal:
        read_job(path, strict=False)
    assert str(refusal.value).startswith(str(path))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "tasks"),
    [
        (yaml.safe_dump_all(TASKS, explicit_start=True), TASKS),
        (json.dumps(TASKS), TASKS),
        (json.dumps({"tasks": TASKS}), TASKS),
        ("\n".join(map(json.dumps, TASKS)), TASKS),
        (yaml.safe_dump(TASKS[0]), TASKS[:1]),
        *((empty, []) for empty in ["", "\n", "[]", "{}", "tasks:"]),
    ],
)
def test_task_listings(saved, text, tasks):
    assert read_tasks(saved(text)) == tasks


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(JOB), "this is a job"),
        ("NAME  STATE", "--format=json"),
        ("a: b", "not a Batch task"),
        ("status: {state: FAILED}\n---\nstatus:\n  statusEvents: [oops]", r"line 4: status.statusEvents\[0\]"),
    ],
)
def test_broken_task_listings(saved, text, message):
    with pytest.raises(BadInput, match=message):
        read_tasks(saved(text))
