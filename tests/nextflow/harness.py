"""Real Nextflow, with its Google plug-in, under `rebatch exec` and a local deployment whose tasks really run.

REBATCH_NEXTFLOW names the launcher. Nextflow runs offline, so its framework and nf-google must be installed already:
set NXF_HOME if they are in yours, since the tests give it another HOME.
"""

import csv
import os
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from rebatch.cloud.batch import to_json
from rebatch.emulators import cloud
from rebatch.emulators.batch import docker
from rebatch.emulators.stack import Stack
from tests.cromwell.harness import PATH, java_environment
from tests.cromwell.storage_front import storage_proxy
from tests.end_to_end.running import started
from tests.nextflow.bucket import FolderStorage

HERE = Path(__file__).parent
LAUNCHER = os.environ.get("REBATCH_NEXTFLOW", "")
BUCKET, IMAGE = "workflows", "community.wave.seqera.io/library/tool:1"


@contextmanager
def deployment(folder, policy=""):
    """The bucket is `folder`/buckets/workflows. Tasks may keep notes in $SHARED, and are told their $MACHINE_TYPE."""
    if not LAUNCHER:
        pytest.skip("REBATCH_NEXTFLOW does not name Nextflow's launcher")
    for each in (folder / "buckets" / BUCKET, folder / "shared"):
        each.mkdir(parents=True)
    (folder / "policy.yaml").write_text(policy)
    plain = docker.run

    def run(container, machine_type, *args):
        command, variables = plain(container, machine_type, *args)
        mounted = ["unshare", "--map-root-user", "--mount", str(HERE / "in-container"), str(folder / "buckets")]
        return [*mounted, *container.volumes, "--", *command], variables | {"MACHINE_TYPE": machine_type}

    task_env = {"PATH": PATH, "SHARED": str(folder / "shared")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(docker, "run", run)
        patch.setattr(cloud, "Storage", partial(FolderStorage, folder / "buckets" / BUCKET))
        with Stack(folder / "policy.yaml", task_env=task_env, concurrency=32) as stack:
            stack.cloud.registry.add(IMAGE)
            yield stack


@contextmanager
def nextflow_run(stack, folder, workflow, *options, name="run"):
    """Starts `rebatch exec -- nextflow run`. In `folder`/`name` it writes nextflow.log, rebatch.log and trace.tsv."""
    own = folder / name
    own.mkdir()
    command = (LAUNCHER, "run", HERE / workflow, "-ansi-log", "false", "-with-trace", own / "trace.tsv", *options)
    with (
        storage_proxy(stack.cloud.storage, own / "classpath", stack.cloud.logging) as proxy,
        (own / "nextflow.log").open("w") as out,
        (own / "rebatch.log").open("w") as err,
    ):
        env = java_environment(own, proxy, "NXF_OPTS") | {"NXF_OFFLINE": "true", "NXF_CLOUDINFO_ENABLED": "false"}
        with started(folder / "home", "exec", "--", *command, env=env, stdout=out, stderr=err) as process:
            yield process
        assert proxy.refused == []


def jobs_of(stack):
    return [to_json(job) for job in stack.cloud.batch.jobs()]


def trace_of(run_folder):
    """Nextflow's own record: for each task's name, its tries in order."""
    tries = {}
    with (run_folder / "trace.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            tries.setdefault(row["name"], []).append(row)
    return tries
