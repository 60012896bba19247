"""A job's own settings, from its file or from --policy, to its last retry."""

import json

import pytest
from google.api_core.exceptions import PermissionDenied

import rebatch as api
from rebatch.emulators.batch import TaskEnd
from tests.cli.job_parts import instance, variables
from tests.cli.on_call import ESCAPE, SHOWN, rebatch, rebatch_json, said
from tests.world import HOUR, MINUTE, job, memory_mib, try_number

ON_SPOT = "{machines: {on_demand: false}}"
TYPO = "limits: {memroy: 8GiB}"


def carrying(settings, **options):
    return job(variables={"REBATCH_SETTINGS": settings}, **options)


def failing(world, code, times=99):
    world.batch.script = lambda batch_job, _: TaskEnd(code if try_number(batch_job) <= times else 0)


def models(world):
    return [instance(each)["policy"]["provisioningModel"] for each in world.jobs()]


def sizes(world):
    return [memory_mib(each) for each in world.batch.jobs()]


def test_they_govern_a_job_that_was_created_without_submit(world):
    failing(world, 50001, times=3)
    world.submit(carrying(ON_SPOT, spot=True))
    world.wait(HOUR, sweep_every=HOUR)
    assert models(world) == ["SPOT"] * 4
    assert rebatch_json("show", "work")["settings"] == ON_SPOT
    assert f"settings {ON_SPOT}" in said(rebatch("show", "work"))


@pytest.mark.parametrize("way", ["own", "option", "environment", "python"])
def test_they_govern_the_first_attempt_and_the_retries(save, world, monkeypatch, way):
    failing(world, 50001, times=3)
    text = "profiles: {name: mine, match: {labels: {team: a}}, machines: {on_demand: false}}"
    spec = carrying(ON_SPOT) if way == "own" else job(labels={"team": "a"})
    if way == "environment":
        monkeypatch.setenv("REBATCH_POLICY", save("p.yaml", text))
    if way == "python":
        api.submit(spec, job_id="work", policy=api.Policy.parse(text))
    else:
        option = ["--policy", save("p.yaml", text)] * (way == "option")
        assert rebatch_json("submit", save("job.json", spec), "--id", "work", *option)["warnings"] == []
    world.wait(HOUR, sweep_every=HOUR)
    assert models(world) == ["SPOT"] * 4
    assert world.run().profile == "default"


def test_the_files_cost_limit_holds_a_retry(save, world):
    failing(world, 137, times=1)
    policy = save("p.yaml", "defaults: {limits: {retry_usd_per_run: 0}}")
    answer = rebatch_json("submit", save("job.json", job()), "--id", "work", "--policy", policy)
    world.wait(HOUR, sweep_every=HOUR)
    assert (world.run().state, sizes(world)) == ("held", [4096])
    assert json.loads(variables(answer["job"])["REBATCH_SETTINGS"]) == {"limits": {"retry_usd_per_run": 0}}


def test_submit_says_what_will_not_take_effect(save, make_world):
    world = make_world("defaults: {limits: {memory: 8GiB}, machines: {allow: [n2]}}")
    world.sweep()
    failing(world, 137)
    policy = """
    mode: observe
    sites: {name: iowa, region: us-central1}
    registries: registry.example.org
    defaults: {limits: {memory: 1TiB}, machines: {allow: [c2d]}, causes: {preempted: {retries: 50}}}
    """
    answer = rebatch_json("submit", save("job.json", job(machine="")), "--policy", save("p.yaml", policy))
    keys = "mode", "sites", "registries", "limits.memory", "machines.allow", "causes.preempted.retries"
    assert [key for key in keys if not any(key in warning for warning in answer["warnings"])] == []
    assert instance(answer["job"])["policy"]["machineType"].startswith("n2-")
    world.wait(HOUR, sweep_every=HOUR)
    assert sizes(world) == [4096, 8192]


def test_a_copy_of_the_deployed_policy_in_the_environment_is_not_frozen_into_jobs(save, make_world, monkeypatch):
    text = "defaults: {limits: {memory: 8GiB}}"
    make_world(text).sweep()
    monkeypatch.setenv("REBATCH_POLICY", save("p.yaml", text))
    assert "REBATCH_SETTINGS" not in variables(rebatch_json("submit", save("job.json", job()))["job"])


def test_a_policy_of_ones_own_needs_no_access_to_the_ledger(save, world):
    world.cloud.firestore.faults.fail("BatchGetDocuments", PermissionDenied("no"), times=9)
    answer = rebatch_json("submit", save("job.json", job()), "--policy", save("p.yaml", f"defaults: {ON_SPOT}"))
    assert models(world) == ["SPOT"] and "deployed policy could not be read" in answer["warnings"][0]


def test_they_do_not_take_a_job_out_of_its_workloads_limit(make_world):
    world = make_world("defaults: {limits: {max_active_retries: 1}}")
    world.batch.script = lambda batch_job, _: TaskEnd(137) if try_number(batch_job) == 1 else TaskEnd(seconds=HOUR)
    for number in range(3):
        world.submit(carrying(f"{{limits: {{max_active_retries: null}}, scouts: {number}}}"), f"work-{number}")
    world.wait(20 * MINUTE, sweep_every=10 * MINUTE)
    assert sorted(world.run(f"work-{number}").state for number in range(3)) == ["active", "held", "held"]


@pytest.mark.parametrize("words", [["submit"], ["submit", "--dry-run"], ["explain", "--exit-code", "137"]])
def test_bad_settings_are_refused(save, world, words):
    result = rebatch(*words, save("job.json", carrying(TYPO)), status=2)
    assert "job.json: REBATCH_SETTINGS, line 1: limits.memroy: unknown key: did you mean memory?" in said(result)
    assert not world.jobs()


def test_a_job_with_bad_settings_is_not_retried_until_a_person_asks(world):
    failing(world, 137, times=1)
    world.submit(carrying(TYPO))
    world.wait(HOUR, sweep_every=HOUR)
    shown = rebatch_json("show", "work")
    assert (shown["state"], sizes(world)) == ("failed", [4096])
    assert "did you mean memory?" in shown["settings_problem"] in shown["tasks"][0]["reason"]
    assert world.command({"action": "replay", "run": "work"}).accepted
    world.wait(HOUR, sweep_every=HOUR)
    assert world.run().state == "succeeded"


def test_a_job_with_bad_settings_gets_what_batch_alone_would_give(save, world):
    """As when a copy of a submitted job, whose maxRetryCount rebatch had taken, is edited and created with gcloud."""
    failing(world, 137)
    copy = rebatch_json("submit", save("job.json", job(task_spec={"maxRetryCount": 2})), "--dry-run")["job"]
    variables(copy)["REBATCH_SETTINGS"] = TYPO
    world.submit(copy)
    world.wait(HOUR, sweep_every=HOUR)
    assert (world.run().state, sizes(world)) == ("failed", [4096] * 3)


def test_a_job_with_bad_settings_can_succeed_and_they_stay_text(world):
    world.submit(carrying(ESCAPE))
    world.wait(HOUR, sweep_every=HOUR)
    shown = said(rebatch("show", "work"))
    assert world.run().state == "succeeded"
    assert SHOWN in shown and "\x1b" not in shown and "REBATCH_SETTINGS, line 1" in shown


def test_explain_follows_them(save):
    spec = carrying("{causes: {out_of_memory: {factor: 3}}, limits: {memory: 1TiB}}")
    policy = save("p.yaml", "defaults: {limits: {memory: 64GiB}}")
    answer = rebatch_json("explain", save("job.json", spec), "--exit-code", "137", "--policy", policy)
    assert answer["findings"][0]["changes"][0] == "memory 4 GiB → 12 GiB"
    assert any("limits.memory will not take effect" in note for note in answer["notes"])
