"""The shell code that restores, saves and clears a `checkpointFile`. Time passes only in the stand-in for `sleep`."""

import base64
import shutil
import subprocess

import pytest

from rebatch.core.build.under_exec import adapted
from rebatch.core.engines.cromwell import COMMAND_FAILED, Cromwell
from rebatch.core.job.fields import containers_of, runnables_of
from rebatch.core.job.view import Job
from tests.cromwell.test_exit_codes import cromwell_job
from tests.gateway.clients import needs

URL = "gs://b/flow/call-fit/__checkpointing/model.ckpt"

# The bucket is a folder, and every copy into it is noted.
GSUTIL = """#!/bin/sh
[ "$1" != -q ] || shift
at() { case $1 in gs://*) echo "$BUCKET/${1##*/}" ;; *) echo "$1" ;; esac; }
case $1 in
  cp) /bin/cp "$(at "$2")" "$(at "$3")" && case $3 in gs://*) echo "$(cat "$(at "$3")")" >>"$UPLOADS" ;; esac ;;
  rm) rm $(at "$2") ;;
esac
"""
# Each sleep runs the next line of what the command does meanwhile, and the last one ends the loop.
SLEEP = """#!/bin/sh
[ -s "$MEANWHILE" ] || { touch rc; exit 1; }
line=$(head -n 1 "$MEANWHILE"); sed -i 1d "$MEANWHILE"; eval "$line"
"""


def with_checkpoint(root, cromwells_try=1, name="model.ckpt", pause="sleep 600"):
    """A job with the runnables by which rebatch knows a checkpointFile, and a loop that only resembles Cromwell's."""
    job, url, file = cromwell_job(root), URL.replace("model.ckpt", name), f"{root}/{name}"
    job["labels"]["wdl-attempt"] = str(cromwells_try)
    loop = base64.b64encode(f"while :\ndo\n  gsutil cp {file} {url}\n  {pause}\ndone".encode()).decode()

    def shell(code, entrypoint="/bin/sh"):
        return {"container": {"imageUri": "cloud-sdk", "entrypoint": entrypoint, "commands": ["-c", code]}}

    runnables = runnables_of(job)
    runnables[:0] = [shell(f"gsutil cp {url} {file} || touch {file}"), shell(f'run b64decode("{loop}")', "/bin/bash")]
    runnables += [shell(f"gsutil rm '{url}'"), shell(f"gsutil rm '{url}-tmp'")]
    return job


class Call:
    """One call of a workflow, whose attempts share a bucket."""

    def __init__(self, folders, shell):
        self._folders = folders
        self.tools, self.bucket = folders.mktemp("tools"), folders.mktemp("bucket")
        self.add_tool("gsutil", GSUTIL)
        self.add_tool("sleep", SLEEP)
        if shell == "busybox":  # the Cloud SDK's image is Alpine
            for name in ("sh", "cat", "md5sum", "rm", "stat", "touch"):
                (self.tools / name).symlink_to(shutil.which("busybox"))

    def add_tool(self, name, text):
        (self.tools / name).write_text(text)
        (self.tools / name).chmod(0o755)

    def attempt(self, *meanwhile, rc=None, cromwells_try=1):
        """What an attempt found on its new disk, and what it saved. With no `rc`, it never reaches the clean-up."""
        root = self._folders.mktemp("disk")
        job = adapted(Job(with_checkpoint(str(root), cromwells_try)), "work", {})
        restore, save, _, _, clear, _ = (each["commands"] for each in containers_of(job.json))
        notes = {"MEANWHILE": root / "meanwhile", "UPLOADS": root / "uploads"}
        notes["MEANWHILE"].write_text("".join(f"{line}\n" for line in meanwhile))
        notes["UPLOADS"].touch()
        env = {"PATH": f"{self.tools}:/usr/bin:/bin", "BUCKET": self.bucket, **notes}
        subprocess.run(["sh", *restore], cwd=root, env=env, check=True)
        found = (root / "model.ckpt").read_text().strip()
        subprocess.run(["sh", *save], cwd=root, env=env, check=True, timeout=60)
        saved = notes["UPLOADS"].read_text().splitlines()
        if rc is not None:
            (root / "rc").write_text(f"{rc}\n")
            subprocess.run(["sh", *clear], cwd=root, env=env, check=False)
        return found, saved


@pytest.fixture(params=["sh", "busybox"])
def call(request, tmp_path_factory):
    needs(request.param)
    return Call(tmp_path_factory, request.param)


def saving(text):
    """One turn of the loop: the command writes this, and is still running once the copy has settled."""
    return f"echo {text} >model.ckpt", ":"


def test_only_new_content_is_saved(call):
    assert call.attempt(":", ":", *saving(1), *saving(1), *saving(2)) == ("", ["1", "2"])
    assert call.attempt(":", ":", *saving(2)) == ("2", [])


@pytest.mark.parametrize("end", ["rc.tmp", "rc"])
def test_what_a_dying_command_left_half_written_is_never_saved(call, end):
    assert call.attempt(*saving("whole"), "echo half >model.ckpt", f"touch {end}", ":", ":", rc=137) == ("", ["whole"])
    assert call.attempt() == ("whole", [])


@pytest.mark.parametrize(
    "copying",
    ['head -c 2 "$1" >"$2"; exit 1', '/bin/cp "$@"; echo more >>"$1"'],
    ids=["the disk is full", "the command is writing"],
)
def test_a_bad_copy_is_not_saved(call, copying):
    call.add_tool("cp", f"#!/bin/sh\n{copying}\n")
    assert call.attempt(*saving("whole"), ":") == ("", [])


def test_an_upload_that_failed_is_made_again(call):
    away, back = f"mv {call.bucket} {call.bucket}.away", f"mv {call.bucket}.away {call.bucket}"
    assert call.attempt("echo 1 >model.ckpt", away, back, ":") == ("", ["1"])


def test_each_retry_resumes_from_the_newest_checkpoint_however_the_attempts_ended(call):
    attempts = [((), 137), (saving(1), 137), ((), 1), (saving(2), None), ((), 137), ((), 0)]
    assert [call.attempt(*meanwhile, rc=rc)[0] for meanwhile, rc in attempts] == ["", "", "1", "1", "2", "2"]
    assert not list(call.bucket.iterdir())


def test_cromwells_own_next_try_finds_what_it_would_without_rebatch(call):
    call.attempt(*saving("spoilt"), rc=1)
    assert call.attempt(*saving("good"), cromwells_try=2)[0] == ""
    assert call.attempt(rc=0, cromwells_try=3)[0] == "good"
    assert not list(call.bucket.iterdir())


def test_the_checkpoint_is_declared_once_however_often_the_job_comes_through():
    job = adapted(Job(with_checkpoint("/disk")), "work", {})
    assert job.variables["REBATCH_CHECKPOINT"] == URL and adapted(job, "work", {}).json == job.json


@pytest.mark.parametrize("odd", [{"name": "a b"}, {"name": "$HOME"}, {"name": "a*"}, {"pause": "wait"}], ids=str)
def test_runnables_that_are_not_recognised_are_left_to_cromwell(odd):
    spec = with_checkpoint("/disk", **odd)
    job = adapted(Job(spec), "work", {})
    assert [runnables_of(job.json)[n] for n in (0, 1, 4, 5)] == [runnables_of(spec)[n] for n in (0, 1, 4, 5)]
    assert "REBATCH_CHECKPOINT" not in job.variables


def test_cromwells_lines_about_checkpointing_are_not_taken_for_the_commands():
    log = "2026/01/01 00:00:00 Running terminate checkpointing runnable: docker run cloud-sdk\nKeyError: 'sample'"
    assert Cromwell().command_end(COMMAND_FAILED, log).log == "KeyError: 'sample'"
