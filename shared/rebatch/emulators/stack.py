"""A whole deployment on this machine: the emulators, the four real functions, and the sweep's schedule."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch
from urllib.request import getproxies_environment

from rebatch.cloud.loopback import LOOPBACK
from rebatch.cloud.settings import LOGS_AT_ONCE, Settings
from rebatch.core.policy import Policy
from rebatch.emulators.cloud import LocalCloud
from rebatch.emulators.function import Function
from rebatch.emulators.lifeline import scratch_directory
from rebatch.emulators.provision import provision
from rebatch.files import read_policy
from rebatch.service.client.dead_letters import PUSHED
from rebatch.service.deployment import Deployment, LogLine

PROJECT, REGION = "local-project", "us-central1"

_SCRIPTED_TICK_S = 0.02
_INHERITED = ("PATH", "HOME", "LANG", "LC_", "PYTHON", "LD_", "DYLD_")


class Stack(ExitStack):
    """Runs for the length of a `with` block.

    Meanwhile this process's environment holds `env`, which leads any client here, in place of the user's own settings.
    `write_log` gets each line that a function logs. Other options are the Batch emulator's: with `execute=False` tasks
    end as `cloud.batch.script` says, on real time.
    """

    env: dict[str, str]
    cloud: LocalCloud
    deployment: Deployment
    functions: dict[str, Function]

    def __init__(
        self,
        policy_file: str | PathLike[str] | None = None,
        *,
        execute: bool = True,
        sweep_every_s: float = 2,
        write_log: Callable[[LogLine], None] = lambda line: None,
        **batch_options: Any,
    ) -> None:
        super().__init__()
        self._policy = read_policy(policy_file) if policy_file else Policy()
        self._execute, self._batch_options = execute, batch_options
        self._sweep_every_s, self._write_log = sweep_every_s, write_log

    def __enter__(self) -> Self:
        try:
            directory = self.enter_context(scratch_directory())
            self._start_cloud(directory)
            self._start_functions(directory)
        except BaseException:
            self.close()
            raise
        return self

    def _start_cloud(self, directory: Path) -> None:
        self.cloud = self.enter_context(LocalCloud(execute=self._execute, disks_in=directory, **self._batch_options))
        regions = [REGION, *(site.region for site in self._policy.sites)]
        self.env = client_environment(self.cloud, PROJECT, regions) | {LOGS_AT_ONCE: "1"}
        self.enter_context(patch.dict(os.environ, self.env))  # Some clients look nowhere else.
        self.deployment = Deployment.connect(Settings.from_env(self.env), self._policy)
        if not self._execute:
            self._repeat(self.cloud.batch.advance, _SCRIPTED_TICK_S)

    def _start_functions(self, directory: Path) -> None:
        env = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)} | self.env
        if self._policy.text:  # The user's file may have been a pipe, or change before a function is restarted.
            (directory / "policy.yaml").write_text(self._policy.text, "utf-8")
            env["REBATCH_POLICY"] = str(directory / "policy.yaml")
        names = (*PUSHED.values(), "sweep")
        self.functions = {name: Function(name, env, directory / name, self._write_log) for name in names}
        for function in self.functions.values():
            self.callback(function.kill)
            function.start()
        push_to = {topic: self.functions[name].url for topic, name in PUSHED.items()}
        provision(self.deployment.settings, self.cloud.storage, push_to)
        for function in self.functions.values():
            function.wait_until_ready()
        sweep = self.functions["sweep"]
        sweep.call()
        self._repeat(sweep.call, self._sweep_every_s)

    def _repeat(self, work: Callable[[], object], every_s: float) -> None:
        stopping = threading.Event()

        def loop() -> None:
            while not stopping.wait(every_s):
                work()

        self.callback(stopping.set)
        threading.Thread(target=loop, name="schedule", daemon=True).start()


def client_environment(cloud: LocalCloud, project: str, regions: Sequence[str]) -> dict[str, str]:
    """The variables that lead rebatch's tools, Google's clients and gcloud to a deployment in the local cloud."""
    return {
        "REBATCH_PROJECT": project,
        "REBATCH_REGIONS": ",".join(dict.fromkeys(regions)),
        "REBATCH_NAME": Settings.name,
        "REBATCH_POLICY": "",  # so that the CLI uses the deployed one
        **cloud.env,
        "CLOUDSDK_CORE_PROJECT": project,
        "CLOUDSDK_BATCH_LOCATION": regions[0],
        "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
        **_past_any_proxy(),
    }


def _past_any_proxy() -> dict[str, str]:
    """gRPC and requests would send even a call to loopback through the user's proxy."""
    proxies = getproxies_environment()
    direct = ",".join(filter(None, [proxies.pop("no", ""), LOOPBACK]))
    return {"no_proxy": direct, "no_grpc_proxy": direct} if proxies else {}
