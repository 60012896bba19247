"""The canary against each way in which a deployment, or Batch itself, could differ from what rebatch assumes."""

import math
from dataclasses import replace

import pytest
from google.api_core.exceptions import PermissionDenied

from rebatch.core.build.canary import canary_job
from rebatch.core.model.use import Report
from rebatch.emulators.batch import TaskEnd, Unknowns, Wait
from rebatch.service.client.canary.flight import Canary
from tests.cli.on_call import functions_running
from tests.service.scenes import reject
from tests.world import REGION, original_index, try_number

SHARED_VM = Report(memory_mib=600, cpu_milli=50, shared=True)


def fly(world, job=None, *, seconds=200, timeout_s=1200, report=SHARED_VM):
    """The links that are not ok. The canary's pauses move the world on."""
    first = [TaskEnd(0, 1), TaskEnd(137, seconds), TaskEnd(1, seconds, "MemoryError"), TaskEnd(0, seconds + 30)]
    first = [replace(outcome, report=report) for outcome in first]
    world.batch.script = lambda job, at: first[original_index(job, at)] if try_number(job) == 1 else TaskEnd(0, seconds)
    world.sweep()
    next_sweep = world.now + 60

    def sleep(pause_s):
        nonlocal next_sweep
        world.wait(max(pause_s, 10), sweep_every=math.inf)
        if world.now >= next_sweep:
            next_sweep += 60
            world.sweep()
            world.deliver()

    world.canary = Canary(world.deployment, REGION, timeout_s, sleep=sleep)
    checks = world.canary.fly(job or canary_job())
    return {name.removeprefix("canary: "): result for name, result in checks if result.status != "ok"}


def faults(links):
    return {name: f"{result.detail}. {result.fix}" for name, result in links.items() if result.status == "fault"}


def lose(world, topic):
    take = world.take
    world.take = lambda which: [body for body in take(which) if which != topic]


@pytest.mark.parametrize("seconds", [3, 45, 200])
def test_the_canary_passes_however_long_batch_takes(world, seconds):
    job = canary_job("jobs@example.com", "global/networks/n", f"regions/{REGION}/subnetworks/s", private=True)
    assert fly(world, job, seconds=seconds) == {}
    retry = world.jobs()[1]["allocationPolicy"]
    assert retry["serviceAccount"] == {"email": "jobs@example.com"}
    assert retry["network"] == job.json["allocationPolicy"]["network"]


@pytest.mark.parametrize("seconds", [3, 45, 55, 115, 200])
def test_the_sweep_cannot_cover_for_missing_notifications(world, seconds):
    world.cloud.publish = lambda topic, data, attributes: None
    [(link, said)] = faults(fly(world, seconds=seconds)).items()
    assert link == "notification" and "job_service_accounts" in said


@pytest.mark.parametrize(
    ("topic", "link"), [("events", "notification"), ("resubmit", "resubmit"), ("commands", "commands")]
)
def test_the_canary_names_the_link_that_loses_messages(world, topic, link):
    lose(world, topic)
    [(broken, said)] = faults(fly(world, seconds=3)).items()
    assert broken == link and f"subscription rebatch-{topic}" in said


def test_a_silent_probe_is_a_warning(world):
    assert {link: result.status for link, result in fly(world, seconds=3, report=None).items()} == {"probe": "warning"}


def test_a_canary_that_gets_no_vm_is_cancelled(world):
    world.batch.queue = lambda job: Wait(math.inf, "stockout")
    assert "still queued" in faults(fly(world, timeout_s=100))["Batch"]
    world.wait(5)
    assert world.jobs()[0]["status"]["state"] == "CANCELLED"


@pytest.mark.parametrize("how", ["by failing the job", "at CreateJob"])
def test_a_canary_whose_machine_is_rejected_flies_on_the_next_family(world, how):
    reject(world, {"n1", "n2d"}, how)
    assert fly(world, seconds=3) == {}


def test_a_canary_that_cannot_start_says_why(world):
    world.batch.queue = lambda job: Wait(5, fatal="The resource 'networks/default' was not found")
    assert "networks/default" in faults(fly(world))["Batch"]


@pytest.mark.parametrize(("refused", "link"), [(1, "Batch"), (2, "resubmit")])
def test_a_refused_canary_job_is_reported_with_batchs_words(world, refused, link):
    def hook(method, request):
        if method == "CreateJob" and len(world.batch.jobs()) + 1 == refused:
            raise PermissionDenied("caller does not have access to act as the specified service account")

    world.batch.faults.hook = hook
    [(broken, said)] = faults(fly(world, seconds=3)).items()
    assert broken == link and "act as the specified service account" in said


def test_a_paused_deployment_holds_the_canary(world):
    world.command({"action": "pause", "all": True})
    assert "rebatch resume --all" in faults(fly(world, seconds=3))["resubmit"]


def test_in_observe_mode_no_retry_is_expected(make_world):
    links = fly(make_world("mode: observe"), seconds=3)
    assert faults(links) == {} and "observe" in links["retry"].detail


def test_task_notifications_that_never_come_are_named_alone(world):
    publish = world.cloud.publish
    world.cloud.publish = lambda topic, data, about: (
        about["Type"] == "TASK_STATE_CHANGED" or publish(topic, data, about)
    )
    assert list(faults(fly(world))) == ["task notification"]


def test_a_log_that_cannot_be_read_is_named_alone(world):
    def refuse(method, request):
        raise PermissionDenied("Permission denied for all log views.")

    world.cloud.logging.faults.hook = refuse
    links = fly(world)
    assert list(links) == ["log read"] and "roles/logging.viewer" in faults(links)["log read"]


def answers(canary):
    return list(canary.answers().values())


@pytest.mark.parametrize(
    ("unknowns", "expected"),
    [
        (Unknowns(), [True, True, True, True, True, True, True, False, True]),
        (
            Unknowns(repeated_request="already_exists", job_id_in_job_labels=True),
            [True, True, True, True, True, True, False, True, True],
        ),
    ],
)
def test_the_answers_are_those_of_the_batch_that_it_ran_on(make_world, unknowns, expected):
    world = make_world(unknowns=unknowns)
    assert fly(world) == {}
    assert answers(world.canary) == expected


def test_it_passes_where_a_failure_stops_the_other_tasks(make_world):
    world = make_world(unknowns=Unknowns(failure_stops_siblings=True))
    assert faults(fly(world)) == {}
    assert answers(world.canary)[0] is False


def test_a_flight_that_broke_off_settles_only_what_it_saw(world):
    world.batch.queue = lambda job: Wait(5, fatal="The resource 'networks/default' was not found")
    fly(world)
    assert answers(world.canary)[:6] == [None] * 6


def expand_dollars(container, script):
    for name, value in script.environment.variables.items():
        script.environment.variables[name] = value.replace("$HOME", "/root")


def join_lines(container, script):
    container.container.commands[-1] = container.container.commands[-1].replace("\n", " ")


def skip_the_wrapper(container, script):
    container.container.commands[1] = 'exec "$@"'


@pytest.mark.parametrize(
    ("agent", "words"),
    [(expand_dollars, "script's text"), (join_lines, "container's argument"), (skip_the_wrapper, "BATCH_TASK_INDEX")],
)
def test_real_tasks_notice_an_agent_that_changes_a_retry(make_world, agent, words):
    world = make_world(execute=True)
    create = world.batch.create

    def create_changed(parent, job_id, job, request_id=""):
        if try_number(job) > 1:
            _, container, script, _ = job.task_groups[0].task_spec.runnables  # the probe's two are first and last
            agent(container, script)
        return create(parent, job_id, job, request_id)

    world.batch.create = create_changed
    world.sweep()
    with functions_running(world):
        checks = dict(Canary(world.deployment, REGION, 1200).fly(canary_job(slow_s=0)))
    assert checks["canary: Batch"].status == "ok"
    assert checks["canary: wrapper"].status == "fault" and words in checks["canary: wrapper"].detail
