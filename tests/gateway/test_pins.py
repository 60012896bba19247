"""A run keeps to one version of its image, through `submit` and `exec` alike."""

import threading

import pytest
from google.api_core.exceptions import Forbidden, ServiceUnavailable

from rebatch import api
from rebatch.cloud.batch import to_json
from rebatch.core.job.fields import containers_of
from rebatch.core.present.views import summary
from rebatch.emulators.batch import TaskEnd
from tests.gateway.clients import BUG, PREEMPTED, plain_job, tries
from tests.world import MINUTE

TOOL = "us-docker.pkg.dev/lab/tools/tool"
LATEST = f"{TOOL}:latest"
ROWS = [{"sample": "a"}, {"sample": "b"}]


def running(*images, tasks=1, **container):
    runnables = [{"container": {"imageUri": image, **container}} for image in images]
    return plain_job(tasks=tasks, spot=True, task_spec={"runnables": runnables})


def images(job):
    return [container["imageUri"] for container in containers_of(job)]


def ran(world):
    return [image for job in world.jobs() for image in images(job)]


@pytest.fixture
def push(world):
    """Returns the name of what it pushed, by digest."""
    return lambda version, uri=LATEST: f"{TOOL}@{world.cloud.registry.add(uri, entrypoint=['tool', version])}"


@pytest.fixture(params=["submit", "exec"])
def create(request, world, launch):
    """Creates a job, and returns all the warnings so far."""
    if request.param == "submit":
        return lambda spec, job_id="work": api.submit(spec, job_id=job_id).warnings
    engine = launch(world)
    return lambda spec, job_id="work": engine.create(spec, job_id) and engine.told


def unpinned(warnings):
    return [each for each in warnings if "is not pinned" in each]


@pytest.mark.parametrize("tasks", [1, 3], ids=["whole", "partial"])
@pytest.mark.parametrize("container", [{}, {"entrypoint": "/bin/sh", "enableImageStreaming": True}], ids=str)
def test_a_retry_runs_the_image_that_was_submitted(world, create, push, tasks, container):
    first = push("old")
    world.batch.script = tries(t0=[PREEMPTED])
    assert not unpinned(create(running(LATEST, tasks=tasks, **container)))
    push("new")
    world.wait(10 * MINUTE)
    assert (world.run().state, ran(world)) == ("succeeded", [first, first])
    assert "new" not in containers_of(world.jobs()[1])[0].get("commands", ())


def test_a_digest_that_the_user_wrote_is_not_looked_up_even_by_a_replay(world, create, push):
    mine = f"{LATEST}@{push('old').partition('@')[2]}"
    world.batch.script = tries(BUG)
    create(running(mine, entrypoint="/bin/sh"))
    push("new")
    world.wait(5 * MINUTE)
    assert world.command("work").accepted
    assert ran(world) == [mine, mine] and not world.cloud.registry.faults.calls


def test_an_image_that_wave_assembles_keeps_its_tag_and_is_still_read_for_a_partial_retry(world, create, push):
    assembled = "wave.seqera.io/wt/0a1b2c3d4e5f/lab/tool:1"
    push("assembled", assembled)
    world.batch.script = tries(t0=[PREEMPTED])
    assert not [each for each in create(running(assembled, tasks=2)) if "image" in each]
    world.wait(10 * MINUTE)
    assert (world.run().state, ran(world)) == ("succeeded", [assembled, assembled])
    assert "assembled" in containers_of(world.jobs()[1])[0]["commands"]


@pytest.mark.parametrize("error", [Forbidden("no"), ServiceUnavailable("later")])
def test_an_image_that_cannot_be_read_runs_by_its_tag_with_a_warning(world, create, push, error):
    push("old")
    world.cloud.registry.faults.fail("GetManifest", error, times=9)
    (warning,) = unpinned(create(running(LATEST, LATEST)))
    assert LATEST in warning and str(int(error.code)) in warning
    assert ran(world) == [LATEST, LATEST]


def test_a_registry_that_hangs_is_not_waited_for(world, create, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr("rebatch.service.digests.WAIT_S", 0)
    monkeypatch.setattr("rebatch.cloud.registry.Registry.digest", lambda *_: released.wait(60))
    assert "did not answer" in unpinned(create(running(LATEST)))[0] and ran(world) == [LATEST]
    released.set()


def test_exec_reads_each_image_once_and_warns_once(world, engine, push):
    first = push("old")
    for n in range(4):
        engine.create(running(LATEST, "absent:1", LATEST), f"work-{n}")
        push(f"newer-{n}")
    assert ran(world) == [first, "absent:1", first] * 4
    assert (world.cloud.registry.faults.calls.total(), len(unpinned(engine.told))) == (2, 1)


def test_exec_asks_again_after_an_outage(world, engine, push):
    first = push("old")
    world.cloud.registry.faults.fail("GetManifest", ServiceUnavailable("later"))
    engine.create(running(LATEST), "early")
    world.wait(11 * MINUTE)
    engine.create(running(LATEST), "late")
    assert ran(world) == [LATEST, first]


def test_exec_reads_no_registry_for_a_caller_that_batch_does_not_admit(world, engine, push):
    push("old")
    world.batch.faults.fail("ListJobs", Forbidden("no"))
    engine.create(running(LATEST))
    assert ran(world) == [LATEST] and unpinned(engine.told) and not world.cloud.registry.faults.calls


@pytest.mark.parametrize("tags", [[LATEST], [LATEST, f"{TOOL}:1"]], ids=["one tag", "two tags of one image"])
def test_the_workload_and_what_is_learned_go_by_the_names_as_written(world, create, push, tags):
    world.submit(running(*tags) | {"labels": {"rebatch": "rebatch"}}, "by-hand")
    for tag in tags:
        push("old", tag)
    create(running(*tags))
    world.wait(2 * MINUTE)
    pinned, by_hand = world.run(), world.run("by-hand")
    assert all("@" in image for image in images(world.jobs()[1]))
    for name in ("workload", "sizing_key", "image_tags_digest"):
        assert getattr(pinned, name) == getattr(by_hand, name)
    assert pinned.traits.image_count == len(tags)


@pytest.mark.parametrize("sheet", [None, ROWS], ids=["plain", "sheet"])
@pytest.mark.parametrize("since", ["pushed", Forbidden("no"), ServiceUnavailable("later")], ids=str)
def test_an_id_is_safe_to_repeat_whatever_the_registry_now_says(world, push, sheet, since):
    first = push("old")
    run = api.submit(running(LATEST), job_id="work", tasks=sheet).run
    push("new")
    if since != "pushed":
        world.cloud.registry.faults.fail("GetManifest", since, times=9)
    again = api.submit(running(LATEST), job_id="work", tasks=sheet)
    assert (again.run, again.created, ran(world), unpinned(again.warnings)) == (run, False, [first], [])


def test_an_id_is_safe_to_repeat_for_a_job_that_was_not_pinned_but_not_for_another_tag(world, push):
    run = api.submit(running(LATEST), job_id="work").run
    assert push("old") == push("old", f"{TOOL}:1")
    assert api.submit(running(LATEST), job_id="work").run == run
    with pytest.raises(ValueError, match="a different job"):
        api.submit(running(f"{TOOL}:1"), job_id="work")


def test_a_prepared_job_keeps_its_pin_unless_its_image_is_edited(world, push):
    first = push("old")
    prepared = to_json(api.prepare(running(LATEST)).job)
    push("new")
    run = api.submit(prepared, job_id="work").run
    assert api.submit(running(LATEST), job_id="work").run == run
    containers_of(prepared)[0]["imageUri"] = other = push("other", f"{TOOL}:2")
    api.submit(prepared, job_id="edited")
    world.wait(2 * MINUTE)
    assert ran(world) == [first, other] and world.run("edited").workload != world.run().workload


@pytest.mark.parametrize("tag", [None, "latest", "v2"])
@pytest.mark.parametrize("sheet", [None, ROWS], ids=["plain", "sheet"])
def test_a_replay_takes_the_corrected_image_and_its_retries_keep_it(world, push, tag, sheet):
    uri, broken = f"{TOOL}:{tag or 'latest'}", push("broken")
    world.batch.script = tries(t0=[BUG, PREEMPTED])
    api.submit(running(LATEST), job_id="work", tasks=sheet)
    world.wait(5 * MINUTE)
    corrected = push("corrected", uri)
    assert world.command({"action": "replay", "run": "work"} | ({"image_tag": tag} if tag else {})).accepted
    push("newer still", uri)
    world.wait(10 * MINUTE)
    assert (world.run().state, ran(world)) == ("succeeded", [broken, corrected, corrected])


def test_a_replay_of_one_task_leaves_the_others_on_the_first_image(world, push):
    first = push("old")
    world.batch.script = tries(t0=[BUG], t1=[TaskEnd(50001, 20 * MINUTE)])
    api.submit(running(LATEST, tasks=2), job_id="work")
    world.wait(10 * MINUTE)
    corrected = push("corrected")
    assert world.command({"action": "replay", "run": "work", "indices": "0"}).accepted
    world.wait(30 * MINUTE)
    assert ran(world) == [first, corrected, first]


def test_a_replay_runs_the_tag_if_the_functions_may_not_read_it(world, push):
    first = push("old")
    world.batch.script = tries(BUG)
    api.submit(running(LATEST, entrypoint="/bin/sh"), job_id="work")
    world.wait(5 * MINUTE)
    world.cloud.registry.faults.fail("GetManifest", Forbidden("no"), times=9)
    assert world.command("work").accepted
    assert ran(world) == [first, LATEST]


def test_a_replay_waits_for_a_registry_that_is_down_so_that_its_retries_have_its_image(world, push):
    first = push("old")
    world.batch.script = tries(t0=[BUG, PREEMPTED])
    api.submit(running(LATEST, entrypoint="/bin/sh"), job_id="work")
    world.wait(5 * MINUTE)
    corrected = push("corrected")
    world.cloud.registry.faults.fail("GetManifest", ServiceUnavailable("later"), times=7)
    assert world.command("work").accepted
    world.wait(12 * MINUTE)
    assert ran(world) == [first] and "waits for the registry" in summary(world.run()).headline
    world.wait(90 * MINUTE, sweep_every=5 * MINUTE)
    assert (world.run().state, ran(world)) == ("succeeded", [first, corrected, corrected])


def test_releasing_a_held_task_keeps_its_image(world, push):
    first = push("old")
    world.sweep()
    world.batch.script = tries(t0=[PREEMPTED])
    api.submit(running(LATEST, tasks=3, entrypoint="/bin/sh"), job_id="work")
    assert world.command({"action": "pause", "all": True}).accepted
    push("new")
    world.wait(10 * MINUTE)
    assert world.command({"action": "replay", "run": "work", "held": True}).accepted
    world.wait(10 * MINUTE)
    assert (world.run().state, ran(world)) == ("succeeded", [first, first])
