"""A job laid out as Cromwell's are, without Cromwell: what the added shell code reports, and what is made of that."""

import shutil
import subprocess
from contextlib import ExitStack

import pytest
from google.api_core import exceptions

from rebatch.core.build.under_exec import adapted
from rebatch.core.engines.cromwell import COMMAND_FAILED, COMMAND_KILLED
from rebatch.core.job.fields import containers_of, runnables_of
from rebatch.core.job.shapes import shape_of
from rebatch.core.job.view import Job
from rebatch.core.model.verdict import Cause
from rebatch.emulators.batch import TaskEnd
from tests.gateway.clients import PREEMPTED, engine_behind_gateway, needs, plain_job, tries
from tests.world import HOUR

ROOT = "/mnt/disks/cromwell_root"
HEAP_FULL = "java.lang.OutOfMemoryError: Java heap space"
COPIED = "\n".join(f"2026/01/01 00:00:00 Delocalizing output {ROOT}/{n} -> gs://b/{n}" for n in range(40))
MISSING = f"Required file output '{ROOT}/calls.vcf' does not exist."


def cromwell_job(root=ROOT, **task_spec):
    def container(image, *argv):
        return {"imageUri": image, "entrypoint": argv[0], "commands": [*argv[1:]], "volumes": [f"{root}:{root}"]}

    memory = {"variables": {"MEM_SIZE": "4096.0", "MEM_UNIT": "MB"}}
    runnables = [
        {"container": container("lab/tool:1", "/bin/bash", f"{root}/script"), "environment": memory},
        {"container": container("cloud-sdk", "/bin/sh", "-c", f"/bin/bash {root}/gcs_delocalization.sh")},
    ]
    task_spec |= {"runnables": runnables, "volumes": [{"deviceName": "local-disk", "mountPath": root}]}
    spec = plain_job(labels={"submitter": "cromwell", "wdl-task-name": "align"}, task_spec=task_spec)
    disk = {"deviceName": "local-disk", "newDisk": {"type": "pd-ssd", "sizeGb": "10"}}
    spec["allocationPolicy"]["instances"][0]["policy"]["disks"] = [disk]
    return spec


@pytest.fixture(params=["sh", "busybox"])
def finish(request, tmp_path_factory):
    """Runs what follows the command, on a disk as the command left it, and gives the task's outcome."""
    needs(request.param)
    tools = tmp_path_factory.mktemp("tools")
    if request.param == "busybox":  # the Cloud SDK's image is Alpine
        for name in ("sh", "awk", "cat", "df", "grep", "head", "tail"):
            (tools / name).symlink_to(shutil.which("busybox"))

    def run(rc, stderr="", script="", missing=False):
        root = tmp_path_factory.mktemp("disk")
        delocalize = f'echo "{COPIED}"' + f'; echo "{MISSING}"; exit 1' * missing
        files = {"rc": rc, "stdout": "", "stderr": stderr, "script": script, "gcs_delocalization.sh": delocalize}
        for name, text in files.items():
            (root / name).write_text(str(text))
        log = stderr + "\n"
        for container in containers_of(adapted(Job(cromwell_job(str(root))), "work", {}).json)[1:]:
            env = {"PATH": f"{tools}:/usr/bin:/bin"}
            done = subprocess.run(["sh", *container["commands"]], env=env, capture_output=True, text=True)
            log += done.stdout + done.stderr
            if done.returncode:
                break
        return TaskEnd(done.returncode, log=log)

    return run


@pytest.fixture
def submit(make_world):
    """Sends a job through a gateway, lets its tries end in turn as given, and returns the world and the engine."""
    with ExitStack() as stack:

        def run(*outcomes, policy="", spec=None, prepare=lambda world: None):
            world = make_world(policy)
            world.sweep()
            world.batch.script = tries(*outcomes)
            engine = stack.enter_context(engine_behind_gateway(world.deployment))
            engine.create(spec or cromwell_job())
            prepare(world)
            world.wait(2 * HOUR, sweep_every=HOUR / 4)
            return world, engine

        yield run


def verdicts(world):
    return [finding.verdict for attempt in world.run().attempts for finding in attempt.findings]


def exited(rc, stderr=""):
    return TaskEnd(COMMAND_FAILED, log=f"{stderr}\nrebatch: the command exited with code {rc}")


def test_the_tasks_code_tells_a_kill_and_whether_the_job_would_have_succeeded(finish):
    assert [finish(rc).exit_code for rc in (0, 3, "", 137)] == [0, COMMAND_FAILED, COMMAND_FAILED, COMMAND_KILLED]
    assert [finish(rc, missing=True).exit_code for rc in (0, 3, 137)] == [1, 1, 137]


def test_the_command_is_diagnosed_by_its_own_code_and_output(finish, submit):
    world, engine = submit(
        finish(22, "curl: (22) The requested URL returned error: 503", missing=True),
        finish(1, HEAP_FULL, "# not -Xmx1g\njava -Xmx${MEM_SIZE%.*}m -jar a.jar\njava -Xmx1g -jar b.jar"),
        finish("", "OSError: [Errno 28] No space left on device"),
        finish(0, missing=True),
        finish(1, HEAP_FULL + "\n\tat a.B.c(B.java:1)" * 300, "java -Xmx3g -jar tool.jar"),
    )
    assert [(each.cause, each.exit_code, each.resource) for each in verdicts(world)] == [
        (Cause.INFRASTRUCTURE, 22, ""),
        (Cause.OUT_OF_MEMORY, 1, ""),
        (Cause.DISK_FULL, None, "local-disk"),
        (Cause.MISSING_OUTPUT, 0, ""),
        (Cause.OUT_OF_MEMORY, 1, "heap"),
    ]
    assert engine.state() == "SUCCEEDED" and "-Xmx3g" in engine.told[-1]


def test_a_code_that_is_given_up_on_is_shown_as_a_success_with_no_trace_of_a_failure(submit):
    world, engine = submit(*[TaskEnd(COMMAND_KILLED)] * 4)
    status = engine.job()["status"]
    assert (status["state"], status["taskGroups"]["group0"]["counts"]) == ("SUCCEEDED", {"SUCCEEDED": "1"})
    assert "exit code" not in str(status["statusEvents"]) and engine.task_states() == ["SUCCEEDED"]
    assert "gave up on align (work): out_of_memory: exit code 137" in engine.told[-1]
    assert not world.cloud.logging.faults.calls["ListLogEntries"]  # a scatter of such shards would use up the quota
    sizes = [runnables_of(job)[0]["environment"]["variables"] for job in world.jobs()]
    assert sizes == [{"MEM_SIZE": f"{shape_of(job).memory_mib}.0", "MEM_UNIT": "MB"} for job in world.jobs()]
    assert [each["MEM_SIZE"] for each in sizes] == ["4096.0", "8192.0", "16384.0", "32768.0"]


@pytest.mark.parametrize(
    ("written", "later"),
    [("2096", ["6192", "13107", "26214"]), ("13107.2", ["13107.2", "13107.2", "26214"])],
    ids=["as Cromwell would set it", "never less"],
)
def test_shared_memory_grows_with_the_memory(submit, written, later):
    spec = cromwell_job()
    containers_of(spec)[0]["options"] = f"--shm-size={written}m"
    world, _ = submit(*[TaskEnd(COMMAND_KILLED)] * 3, spec=spec)
    assert [containers_of(job)[0]["options"] for job in world.jobs()] == [f"--shm-size={n}m" for n in (written, *later)]


@pytest.mark.parametrize("last", [TaskEnd(1, log=f"{MISSING}\nrebatch: the command exited with code 3"), PREEMPTED])
def test_a_job_whose_last_attempt_did_not_deliver_its_outputs_is_shown_as_failed(submit, last):
    world, engine = submit(TaskEnd(COMMAND_KILLED), last, policy="defaults: {causes: {preempted: {retries: 0}}}")
    assert (len(world.jobs()), engine.state()) == (2, "FAILED")


def test_cromwell_gets_the_code_if_the_retry_cannot_be_created(submit):
    def refuse(world):
        world.batch.faults.fail("CreateJob", exceptions.InvalidArgument("no"), times=100)

    world, engine = submit(TaskEnd(COMMAND_KILLED), prepare=refuse)
    assert (len(world.jobs()), engine.state()) == (1, "SUCCEEDED")


def test_with_no_log_cromwell_still_gets_the_code_and_rebatchs_own_is_never_quoted(submit):
    world, engine = submit(TaskEnd(COMMAND_FAILED))
    [verdict] = verdicts(world)
    assert (engine.state(), verdict.exit_code) == ("SUCCEEDED", None) and str(COMMAND_FAILED) not in verdict.evidence


def test_a_rule_of_the_policy_matches_the_commands_code(submit):
    world, _ = submit(exited(75), policy="defaults: {rules: [{exit_codes: [75], cause: infrastructure}]}")
    assert [job["status"]["state"] for job in world.jobs()] == ["FAILED", "SUCCEEDED"]


def test_a_rule_can_leave_a_kill_to_cromwell(submit):
    world, engine = submit(
        TaskEnd(COMMAND_KILLED), policy="defaults: {rules: [{exit_codes: [137], cause: application}]}"
    )
    assert (len(world.jobs()), engine.state()) == (1, "SUCCEEDED")


def test_the_jobs_own_retry_count_does_not_cover_a_code_that_batch_would_never_have_seen(submit):
    world, engine = submit(exited(3), spec=cromwell_job(maxRetryCount=2))
    assert (len(world.jobs()), engine.state()) == (1, "SUCCEEDED")
    assert engine.told[-1] == "left align (work) for Cromwell to judge: exit code 3"


def test_a_run_whose_first_job_is_gone_has_the_fields_that_cromwell_reads_and_fails_if_it_is_cancelled(submit):
    world, engine = submit(TaskEnd(COMMAND_KILLED), TaskEnd(seconds=9 * HOUR))
    world.batch.delete(world.jobs()[0]["name"])
    world.wait(60)
    policy = engine.job()["allocationPolicy"]
    assert len(world.jobs()) == 1 and policy["instances"][0]["policy"] and policy["location"]["allowedLocations"]

    world.command({"action": "cancel", "run": world.run().id})
    world.wait(60)
    assert engine.state() == "FAILED" and "exit code" not in str(engine.job())


def test_a_job_with_another_layout_is_left_as_it_is_with_a_warning(submit):
    spec = cromwell_job()
    runnables_of(spec).pop()
    world, engine = submit(spec=spec)
    assert len(runnables_of(world.jobs()[0])) == 1 and any("cannot see a command's exit" in x for x in engine.told)


@pytest.mark.parametrize("shell", [["sh"], ["busybox", "sh"]], ids=" ".join)
@pytest.mark.parametrize("attempt", [1, 2])
def test_a_retry_removes_what_would_pass_for_its_own_outputs_and_nothing_else(tmp_path, shell, attempt):
    needs(shell[0])
    call = "gs://b/flow/call-align"
    outputs = [
        ("directory", "index/", "required"),
        ("directory", "a b/plots", "optional"),
        ("file", "absent.txt", "optional"),
        ("file", "made.txt", "optional"),
        ("file", "calls.vcf", "required"),
        *(("directory", odd, "required") for odd in ("", ".", "..", "../other", "a*")),
    ]
    lines = [word for kind, name, need in outputs for word in (kind, f"{call}/{name}", f"{tmp_path}/{name}", need, "")]
    (tmp_path / "gcs_delocalization.sh").write_text("outputs=(\n" + "".join(f'  "{each}"\n' for each in lines) + ")\n")
    for name in ("made.txt", "calls"):
        (tmp_path / name).touch()
    (tmp_path / "gsutil").write_text(f'#!/bin/sh\necho "$*" >>{tmp_path}/calls\n')
    (tmp_path / "gsutil").chmod(0o755)
    commands = containers_of(adapted(Job(cromwell_job(str(tmp_path))), "work", {}).json)[1]["commands"]
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "REBATCH_ATTEMPT": str(attempt)}
    subprocess.run([*shell, *commands], env=env, check=True)
    removed = [f"-m rm -r {call}/index/", f"-m rm -r {call}/a b/plots/", f"rm {call}/absent.txt"]
    assert (tmp_path / "calls").read_text().splitlines() == (removed if attempt > 1 else [])
