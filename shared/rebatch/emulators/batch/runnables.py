"""One real attempt of a task: its runnables in turn, on its VM."""

import math
import os
import re
import shlex
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rebatch.core.build.shell import probe_script, wrapper
from rebatch.emulators.batch import docker, wording
from rebatch.emulators.batch.options import Execution, Unknowns
from rebatch.emulators.batch.state import JobRecord
from rebatch.emulators.batch.vm import Vm, kill_tree
from rebatch.emulators.registry import ImageRegistry

_CANNOT_EXECUTE = 126
_NOT_FOUND = 127


class Host(NamedTuple):
    """How this machine runs tasks. `Batch` describes these options."""

    concurrency: int
    task_env: Mapping[str, str]
    disks_in: Path | None
    images: ImageRegistry
    memory_scale: float
    unknowns: Unknowns


class Runnables:
    """Scripts are kept in `directory`, beside the empty one in which the task works."""

    def __init__(self, job: JobRecord, run: Execution, vm: Vm, directory: Path, host: Host) -> None:
        self._job, self._run, self._vm, self._host = job, run, vm, host
        self._spec = job.group.task_spec
        self._directory = directory
        self._home = directory / "home"
        self._deadline = time.monotonic() + _seconds(self._spec.max_run_duration)
        self._background: list[subprocess.Popen[bytes]] = []

    def execute(self) -> int:
        """The exit code of the first runnable that fails, or 0."""
        self._home.mkdir(parents=True, exist_ok=True)
        failure = 0
        for position, runnable in enumerate(self._spec.runnables):
            if runnable.HasField("barrier") or (failure and not runnable.always_run):
                continue
            code = self._exit_code(position, runnable)
            if time.monotonic() >= self._deadline:
                return failure or wording.TIMED_OUT
            failure = failure or (0 if runnable.ignore_exit_status else code) or self._background_failure()
        return failure

    def _background_failure(self) -> int:
        return next((_shell_code(code) for process in self._background if (code := process.poll())), 0)

    def _exit_code(self, position: int, runnable: Any) -> int:
        try:
            if runnable.HasField("container"):
                machine_type = self._job.instance.machine_type
                command, own = docker.run(runnable.container, machine_type, self._host.images, self._home)
            else:
                command, own = self._script_command(position, runnable), {}
                if self._vm.kernel and probe_script.ROOT in runnable.script.text:
                    own = {probe_script.ROOT: str(self._vm.kernel.root)}
            # The probe asks whether the probes of other tasks on its VM are alive, so it must see their process ids.
            is_probe = runnable.script.text in (probe_script.WATCHER, probe_script.REPORTER)
            process = self._vm.spawn(command, self._home, self._environment(runnable, own), isolated=not is_probe)
        except docker.CannotStart as error:
            self._vm.say(str(error))
            return error.exit_code
        except (OSError, ValueError) as error:
            self._vm.say(f"Cannot start runnable {position}: {error}")
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
        if process is None:
            return _CANNOT_EXECUTE
        if not runnable.background:
            return _wait(process, min(_seconds(runnable.timeout), self._deadline - time.monotonic()))
        if not runnable.ignore_exit_status:
            self._background.append(process)
        return 0

    def _script_command(self, position: int, runnable: Any) -> list[str]:
        if runnable.script.path:
            script = self._home / runnable.script.path
        else:
            script = self._directory / f"script-{position}"
            in_own_tmp = f'{shlex.quote(str(self._directory))}"{wrapper.SCRIPT_FOLDER}"'
            script.write_bytes(runnable.script.text.replace(f'"{wrapper.SCRIPT_FOLDER}"', in_own_tmp).encode())
        # Read as the kernel would: executing a file that another thread's child still holds open fails with ETXTBSY.
        with script.open("rb") as file:
            first_line = file.readline(256).decode(errors="replace").strip(" \t\n")
        # Only spaces and tabs end the interpreter's name, so after "#!/bin/sh\r" there is no such file.
        words = first_line[2:].lstrip(" \t") if first_line.startswith("#!") else ""
        return [*re.split(r"[ \t]+", words or "/bin/sh", maxsplit=1), str(script)]

    def _environment(self, runnable: Any, from_docker: Mapping[str, str]) -> dict[str, str]:
        group, index = self._job.group, self._run.index
        host = {"HOME": str(self._home), "TMPDIR": str(self._home), "PATH": os.environ.get("PATH", os.defpath)}
        host |= {**self._host.task_env, **from_docker}
        user = {
            **self._spec.environments,
            **self._spec.environment.variables,
            **(group.task_environments[index].variables if group.task_environments else {}),
            **runnable.environment.variables,
        }
        batch = {
            "BATCH_TASK_INDEX": str(index),
            "BATCH_TASK_COUNT": str(group.task_count),
            "BATCH_TASK_RETRY_ATTEMPT": str(self._run.attempt),
            "BATCH_JOB_UID": self._job.uid,
            "BATCH_JOB_ID": self._job.id,
        }
        return host | batch | user if self._host.unknowns.user_task_index == "overrides" else host | user | batch


def _wait(process: "subprocess.Popen[bytes]", seconds: float) -> int:
    try:
        return _shell_code(process.wait(seconds if math.isfinite(seconds) else None))
    except subprocess.TimeoutExpired:
        kill_tree(process)
        return wording.TIMED_OUT


def _shell_code(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def _seconds(duration: Any) -> float:
    return float(duration.ToMicroseconds() / 1e6) or math.inf
