from rebatch.core.model.use import DiskUse, Report
from rebatch.emulators.batch import TaskEnd
from tests.cli.on_call import rebatch, rebatch_json, said
from tests.world import MINUTE, job

POLICY = "defaults: {measure: true, learn: {first_attempt: true, shrink: [memory]}}"


def submit(world, save, job_id, reports):
    world.batch.script = lambda _, position: TaskEnd(report=reports[position])
    spec = job(tasks=len(reports), memory=16384, machine="")
    rebatch("submit", save("job.json", spec), "--id", job_id, "--policy", save("policy.yaml", POLICY))
    world.wait(3 * MINUTE)


def test_show_and_tasks_give_use_beside_request(save, world):
    reports = [Report(memory_mib=mib, cpu_milli=1500, disks=(DiskUse("/", 9216, 900),)) for mib in (500, 600, 900)]
    submit(world, save, "work", [*reports, Report(memory_mib=9000, cpu_milli=1, shared=True), None])

    used = "memory 600 MiB (median) to 900 MiB of 16 GiB, vCPUs 1.5 of 2, disk boot 9 GiB of 30 GB"
    assert f"used {used}" in said(rebatch("show", "work"))
    use = rebatch_json("show", "work", "--indices", "0")["attempts"][0]["use"]
    assert (use["tasks"], use["memory_mib"]) == (1, {"asked": 16384, "median": 500, "most": 500})
    rows = rebatch_json("tasks", "work")["tasks"]
    assert [row.get("used_memory_mib") for row in rows] == [500, 600, 900, None, None]
    assert "16 GiB 900 MiB 1.5 of 2" in said(rebatch("tasks", "work"))
    heading, first, *_ = rebatch("tasks", "work", "--format", "csv").stdout.splitlines()
    assert (heading.split(",")[7:10], first.split(",")[7:10]) == (
        ["used_memory_mib", "cpus", "used_cpus"],
        ["500", "2.0", "1.5"],
    )


def test_a_shared_vms_use_is_not_put_down_to_its_tasks(save, world):
    submit(world, save, "work", [Report(memory_mib=2048, cpu_milli=1, shared=True)] * 2)
    assert "a VM that tasks shared used up to 2 GiB" in said(rebatch("show", "work"))


def test_show_says_that_a_first_attempt_was_shrunk(save, world):
    submit(world, save, "first-night", [Report(memory_mib=2500, cpu_milli=1500)] * 5)
    submit(world, save, "work", [None])
    assert "its size was learned from similar tasks: memory 16 GiB → 4 GiB" in said(rebatch("show", "work"))
