"""A stand-in for Nextflow: it lays out work directories and jobs as Nextflow does, with a launcher of its own.

tests/nextflow compares its jobs with those of a real release. Unlike that, it works in the work directory itself unless
told to use a scratch folder, since that is where a retry could do most harm.
"""

import hashlib
import os
import subprocess
from collections import Counter

from rebatch.emulators.batch import TaskEnd, docker
from tests.gateway.clients import plain_job

IMAGE = "quay.io/lab/tool:1"
JOB_ID = "nf-0a1b2c3d-1700000000000"

# A script says `preemption_point` where its VM is to be lost, once. Its process group is its own.
LAUNCHER = """#!/bin/bash
work={work}
preemption_point() {{ if rm "{doomed}" 2>/dev/null; then kill -KILL 0; fi; }}
export -f preemption_point
touch $work/.command.begin
cd {place}
{stage}
bash -ue $work/.command.sh >.command.out <{stdin}
code=$?
[ "$PWD" = $work ] || {{ [ $code != 0 ] || mv -f * $work; cp .command.out $work; preemption_point; }}
printf $code >$work/.exitcode
exit $code
"""


class Nextflow:
    def __init__(self, root):
        self.root = root

    def new_dir(self, name):
        digest = hashlib.md5(name.encode()).hexdigest()
        work = self.root / "work" / digest[:2] / digest[2:]
        work.mkdir(parents=True)
        return work

    def task(self, name, script, *, preempted=False, scratch=False, inputs=(), stdin=None):
        """Returns its work directory."""
        work, doomed = self.new_dir(name), self.root / f"{name}.doomed"
        if preempted:
            doomed.touch()
        (work / ".command.sh").write_text(script)
        if stdin:
            (work / ".command.in").write_text(stdin)
        if inputs:
            (work / ".command.stage").write_text("".join(f"ln -s {path} .\n" for path in inputs))
        launcher = LAUNCHER.format(
            work=work,
            doomed=doomed,
            place=f"$(mktemp -d -p {self.root})" if scratch else work,
            stage="bash -e $work/.command.stage || exit" if inputs else "",
            stdin="$work/.command.in" if stdin else "/dev/null",
        )
        (work / ".command.run").write_text(launcher)
        return work

    def array(self, works):
        """Returns the array's own directory."""
        own = self.new_dir(f"array of {works}")
        (own / ".command.sh").write_text(array_script(works))
        (own / ".command.run").write_text(f"bash {own}/.command.sh")
        return own


def array_script(works):
    return (
        f"#!/bin/bash -ue\narray=( {' '.join(map(str, works))} )\n"
        "export nxf_array_task_dir=${array[BATCH_TASK_INDEX]}\n"
        f"/bin/bash -o pipefail -c '{launch_line('$nxf_array_task_dir')}'\n"
    )


def launch_line(work, on="EXIT"):
    log = ".command.log"
    return f'trap "{{ cp {log} {work}/{log}; }}" {on}; /bin/bash {work}/.command.run 2>&1 | tee {log}'


def array_line(own):
    return f"/bin/bash {own}/.command.sh"


def gcsfuse_job(line, bucket="b", **options):
    mount = f"/mnt/disks/{bucket}"
    commands = ["/bin/bash", "-o", "pipefail", "-c", line]
    container = {"imageUri": IMAGE, "commands": commands, "volumes": [f"{mount}:{mount}:rw"]}
    job = _job({"container": container, "environment": {}}, **options)
    volume = {"gcs": {"remotePath": bucket}, "mountPath": mount, "mountOptions": ["-o rw", "-implicit-dirs"]}
    job["taskGroups"][0]["taskSpec"]["volumes"] = [volume]
    return job


def fusion_job(**options):
    work = f"/fusion/gs/bucket/work/0a/{'1' * 30}"
    container = {"imageUri": IMAGE, "commands": ["/usr/bin/fusion", "bash", f"{work}/.command.run"]}
    return _job({"container": container, "environment": {"variables": {"FUSION_WORK": work}}}, **options)


def _job(runnable, spot_attempts=0, **options):
    task_spec = {"runnables": [runnable]}
    if spot_attempts:
        policy = {"action": "RETRY_TASK", "actionCondition": {"exitCodes": [50001]}}
        task_spec |= {"maxRetryCount": spot_attempts, "lifecyclePolicies": [policy]}
    return plain_job(spot=True, task_spec=task_spec, **options)


def really_run(world, disks):
    """Makes the world's Batch run each task's container, in a new folder."""
    earlier = Counter()

    def run(job, position):
        group, key = job.task_groups[0], (job.uid, position)
        home = disks / f"{job.uid}-{position}-{earlier[key]}"
        home.mkdir(parents=True)
        (runnable,) = group.task_spec.runnables
        env = {"PATH": os.defpath, **group.task_spec.environment.variables, **runnable.environment.variables}
        env |= {"BATCH_TASK_INDEX": str(position), "BATCH_TASK_COUNT": str(group.task_count)}
        env |= {"BATCH_TASK_RETRY_ATTEMPT": str(earlier[key]), "BATCH_JOB_ID": job.name.rpartition("/")[2]}
        earlier[key] += 1
        command, _ = docker.run(runnable.container, "n2-standard-2", world.cloud.registry, home)
        done = subprocess.run(
            command, cwd=home, env=env, capture_output=True, text=True, timeout=60, start_new_session=True
        )
        return TaskEnd(50001 if done.returncode < 0 else done.returncode, log=done.stdout + done.stderr)

    world.cloud.registry.add(IMAGE)
    world.batch.script = run


def files_in(folder):
    """Each file's text, link's target and folder, by its path. The launcher, which names its folder, is left out."""
    return {
        str(path.relative_to(folder)): path.readlink() if path.is_symlink() else path.is_dir() or path.read_text()
        for path in folder.rglob("*")
        if path.name != ".command.run"
    }
