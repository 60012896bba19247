"""Real Snakemake, with its Batch and Storage plug-ins, under `rebatch exec` and a deployment whose tasks really run.

Each job starts a second Snakemake, which runs the rule. That one is real too, but comes from the same environment as
the first: the commands by which a job would install it are stand-ins, in bin/ with the rules' programs.
"""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from rebatch.emulators.stack import PROJECT, REGION, Stack
from tests.cromwell.harness import BUCKET, made_up_key
from tests.cromwell.storage_front import storage_proxy
from tests.end_to_end.running import started
from tests.gateway.clients import needs

HERE = Path(__file__).parent
SNAKEMAKE = HERE.parents[1] / ".tools/snakemake/bin/snakemake"
PATH = f"{HERE / 'bin'}:{SNAKEMAKE.parent}:{os.environ['PATH']}"
CONDA = Path("/opt/conda")


@contextmanager
def deployment(folder):
    """Tasks may keep notes for the test in $SHARED, which is `folder`."""
    needs(SNAKEMAKE)
    if CONDA.exists():  # A job puts it first on its PATH, ahead of the stand-ins.
        (pytest.fail if os.environ.get("REBATCH_REQUIRE_TOOLS") else pytest.skip)(f"jobs would install into {CONDA}")
    # A job sets HOME to /root, which here is the host's.
    task_env = {"PATH": PATH, "SHARED": str(folder), "XDG_CACHE_HOME": str(folder / "cache"), "NO_GCE_CHECK": "true"}
    with Stack(task_env=task_env) as stack:
        stack.cloud.storage.create_bucket(BUCKET)
        yield stack


@contextmanager
def snakemake_run(stack, folder, snakefile, *options):
    """Starts `rebatch exec -- snakemake`. In `folder` it writes snakemake.log, which has rebatch's lines too."""
    (folder / "home").mkdir(exist_ok=True)
    shutil.copy(snakefile, folder / "home/Snakefile")
    command = (
        *(SNAKEMAKE, "--executor=googlebatch", f"--googlebatch-project={PROJECT}", f"--googlebatch-region={REGION}"),
        *("--default-storage-provider=gcs", f"--default-storage-prefix=gs://{BUCKET}"),
        f"--storage-gcs-project={PROJECT}",
        *("--jobs=8", "--seconds-between-status-checks=1", "--scheduler=greedy", *options),
    )
    with storage_proxy(stack.cloud.storage, folder / "proxy") as proxy, (folder / "snakemake.log").open("w") as log:
        # The plug-in wants each job's log, and no setting leads it to the Logging emulator. Over HTTP its request for a
        # token fails at once, at a proxy that it does not trust, and it only warns. Over gRPC it would keep trying.
        env = {
            **dict.fromkeys(("https_proxy", "HTTPS_PROXY"), f"http://127.0.0.1:{proxy.port}"),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1"),
            **dict.fromkeys(("grpc_proxy", "http_proxy"), ""),
            "GOOGLE_CLOUD_DISABLE_GRPC": "true",
            "GOOGLE_APPLICATION_CREDENTIALS": str(made_up_key(folder)),
            "NO_GCE_CHECK": "true",
        }
        with started(folder / "home", "exec", "--", *command, env=env, stdout=log, stderr=log) as process:
            yield process
        assert proxy.refused == []
