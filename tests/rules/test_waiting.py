"""Patience, sites and moves."""

import math

import pytest

from rebatch.core.model.shared_stats import waits_series
from rebatch.emulators.batch import TaskEnd, Unknowns, Wait
from tests.service.scenes import attempts, exits, first_try, instances, reason, regions
from tests.world import DAY, HOUR, MINUTE, job

SITES = """
sites:
  - {name: iowa, region: us-central1, usual_wait: 10m}
  - {name: hpc, region: us-east5, usual_wait: 14d}
  - name: oregon
    region: us-west1
    usual_wait: 20m
    network: global/networks/science
    subnetwork: regions/us-west1/subnetworks/batch
profiles:
  - {name: patient, match: {labels: {pace: patient}}, patience: 30d}
  - {name: hasty, match: {labels: {pace: hasty}}, patience: 1h}
"""
HASTY, PATIENT = {"pace": "hasty"}, {"pace": "patient"}
NEVER = Wait(math.inf, "stockout")


def stuck_in(region, wait=NEVER):
    return lambda batch_job: wait if f"/{region}/" in batch_job.name else Wait()


@pytest.mark.parametrize("why", [None, "stockout"])
def test_a_patient_job_queues_for_25_days_and_runs_with_every_budget_intact(make_world, why):
    world = make_world(SITES)
    opens_at = world.now + 25 * DAY
    world.batch.queue = lambda _: Wait(max(opens_at - world.now, 0), why)
    world.submit(job(labels=PATIENT), region="us-east5")
    world.wait(26 * DAY, sweep_every=6 * HOUR)
    run = world.run()
    assert regions(world) == ["us-east5"] * 13
    assert (run.state, run.failure_counts(), len(world.batch.executions)) == ("succeeded", {}, 1)
    assert len({each["machineType"] for each in instances(world)}) == 1


def test_a_hasty_job_moves_after_its_hour_to_a_quick_site_with_that_sites_network(make_world):
    world = make_world(SITES)
    world.batch.queue = stuck_in("us-central1")
    world.submit(job(labels=HASTY))
    world.wait(59 * MINUTE)
    assert world.batch.faults.calls["CancelJob"] == 0
    world.wait(6 * MINUTE)
    assert regions(world) == ["us-central1", "us-west1"]
    [network] = world.jobs()[1]["allocationPolicy"]["network"]["networkInterfaces"]
    assert network["subnetwork"] == "regions/us-west1/subnetworks/batch"
    assert (world.run().state, world.run().failure_counts()) == ("succeeded", {"capacity": 1})


def test_moves_go_to_a_site_then_a_family_never_the_slow_site_and_end_in_waiting(make_world):
    world = make_world(SITES)
    world.batch.queue = lambda _: NEVER
    world.submit(job(labels=HASTY))
    world.wait(8 * HOUR, sweep_every=10 * MINUTE)
    places = list(zip(regions(world), (each["machineType"].split("-")[0] for each in instances(world)), strict=True))
    assert len(places) == len(set(places)) == 4
    assert "us-east5" not in regions(world)
    assert (world.run().state, world.jobs()[-1]["status"]["state"] in ("QUEUED", "SCHEDULED")) == ("active", True)


def test_with_one_family_allowed_a_spot_job_moves_to_on_demand(make_world):
    world = make_world("defaults: {patience: 1h, machines: {allow: [n2]}}")
    world.batch.queue = lambda j: NEVER if j.allocation_policy.instances[0].policy.provisioning_model == 2 else Wait()
    world.submit(job(spot=True))
    world.wait(2 * HOUR, sweep_every=5 * MINUTE)
    assert [each["provisioningModel"] for each in instances(world)] == ["SPOT", "STANDARD"]


@pytest.mark.parametrize("obstacle", ["no site", "service account", "existing disk"])
def test_a_job_leaves_its_region_only_for_a_site_that_can_take_it(make_world, obstacle):
    site = (
        "{name: oregon, region: us-west1, usual_wait: 1m"
        + ", service_accounts: [other@p.iam.gserviceaccount.com]" * (obstacle == "service account")
    )
    world = make_world("defaults: {patience: 1h}\n" + f"sites: [{site}}}]" * (obstacle != "no site"))
    world.batch.queue = stuck_in("us-central1")
    spec = job()
    if obstacle == "existing disk":
        spec["allocationPolicy"]["instances"][0]["policy"]["disks"] = [{"existingDisk": "d", "deviceName": "d"}]
    world.submit(spec)
    world.wait(5 * HOUR, sweep_every=15 * MINUTE)
    assert set(regions(world)) == {"us-central1"}


def test_a_sites_own_patience_overrides_the_profiles(make_world):
    world = make_world("sites: [{name: hpc, region: us-central1, usual_wait: 20h, patience: 1d}]")
    world.batch.queue = lambda _: Wait(23 * HOUR)
    world.submit(job())
    world.wait(DAY, sweep_every=HOUR)
    assert (len(world.jobs()), world.run().state) == (1, "succeeded")


@pytest.mark.parametrize(("failures", "region"), [(1, "us-central1"), (2, "us-east5")])
def test_an_array_that_is_90_percent_done_retries_only_at_the_quickest_site(make_world, failures, region):
    world = make_world(SITES)
    world.batch.script = first_try(dict.fromkeys(range(failures), TaskEnd(50001, 600)))
    world.submit(job(tasks=10, labels=PATIENT), region="us-east5")
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert regions(world) == ["us-east5", region]


def test_observed_waits_replace_the_stated_one_once_there_are_enough(make_world):
    world = make_world(SITES)
    world.batch.queue = stuck_in("us-west1", Wait(5 * HOUR))
    for number in range(5):
        world.submit(job(labels=PATIENT), f"sample-{number}", "us-west1")
    world.wait(6 * HOUR, sweep_every=HOUR)
    assert [note.value for note in world.deployment.records.stats(waits_series("oregon"), 9)] == [
        pytest.approx(5 * HOUR, abs=MINUTE)
    ] * 5
    world.batch.queue = stuck_in("us-central1")
    world.submit(job(labels=HASTY))
    world.wait(70 * MINUTE, sweep_every=5 * MINUTE)
    assert regions(world)[5:] == ["us-central1", "us-central1"]


class TestQuota:
    def test_a_busy_quota_is_waited_for(self, make_world):
        world = make_world(SITES)
        world.batch.queue = stuck_in("us-central1", Wait(40 * MINUTE, "busy_quota"))
        world.submit(job(labels=HASTY))
        world.wait(HOUR)
        assert (len(world.jobs()), world.run().state) == (1, "succeeded")

    def test_a_quota_of_zero_is_not(self, make_world):
        world = make_world(SITES)
        world.batch.queue = stuck_in("us-central1", Wait(math.inf, "zero_quota"))
        world.submit(job(labels=PATIENT))
        world.wait(30 * MINUTE)
        assert (regions(world), world.run().failure_counts()) == (["us-central1", "us-west1"], {"quota": 1})

    def test_with_nowhere_to_go_it_fails_naming_the_quota(self, make_world):
        world = make_world("defaults: {machines: {allow: [n2]}}")
        world.batch.queue = lambda _: Wait(math.inf, "zero_quota")
        world.submit(job())
        world.wait(30 * MINUTE)
        assert [each["status"]["state"] for each in world.jobs()] == ["CANCELLED"]
        assert world.run().state == "failed"
        assert "CPUS" in reason(world.run())


@pytest.mark.parametrize(("fails_after", "avoided"), [(2 * MINUTE, True), (30 * MINUTE, False)])
def test_other_runs_avoid_a_stockout_for_a_few_minutes(make_world, fails_after, avoided):
    world = make_world()
    world.batch.script = exits(50001, seconds=fails_after)
    world.submit(job())
    world.wait(1)
    world.batch.queue = lambda batch_job: Wait(5 * MINUTE, "stockout") if "/unlucky" in batch_job.name else Wait()
    world.submit(job(), "unlucky")
    world.wait(fails_after + MINUTE)
    assert instances(world)[2]["machineType"].startswith("n2-") != avoided


class TestAMove:
    @pytest.mark.parametrize("starts_after", [-1, 0.2, 0.5, 2])
    @pytest.mark.parametrize("stopped", ["FAILED", "UNEXECUTED", "RUNNING"])
    def test_that_races_with_the_start_runs_no_task_twice_at_once_and_loses_none(
        self, make_world, starts_after, stopped
    ):
        world = make_world(SITES, unknowns=Unknowns(stopped_task_state=stopped), stop_seconds=1)
        world.batch.queue = stuck_in("us-central1", Wait(HOUR + starts_after))
        world.batch.script = lambda _, index: TaskEnd(seconds=(0.1, 600)[index % 2])
        world.submit(job(tasks=2, labels=HASTY))
        world.wait(HOUR - 2, sweep_every=20 * MINUTE)
        world.now += 2
        world.sweep()
        for body in world.take("events"):
            world.push("events", body)
        assert world.run().attempt(1).move
        world.now += 0.4
        world.batch.advance()
        world.wait(15 * MINUTE, sweep_every=2 * MINUTE)
        successes = [execution for execution in world.batch.executions if execution.exit_code == 0]
        assert (world.run().state, len(successes)) == ("succeeded", 2)
        first, retry = ([e for e in world.batch.executions if e.uid == a.uid] for a in world.run().attempts)
        assert all(earlier.end <= later.start for earlier in first for later in retry)


def test_the_limits_on_retries_do_not_hold_a_job_that_has_only_queued(make_world):
    world = make_world("defaults: {patience: 30d, limits: {max_active_retries: 2, retry_usd_per_run: 0.001}}")
    world.batch.queue = lambda batch_job: NEVER if batch_job.name.endswith("/work") else Wait()
    world.submit(job(tasks=10))
    world.wait(2 * DAY + HOUR, sweep_every=12 * HOUR)
    assert (attempts(world.run()), world.run().state) == (["0-9", "0-9"], "succeeded")
