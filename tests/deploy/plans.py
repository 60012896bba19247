"""Real Terraform plans of the examples, made offline in a copy of the repository."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from rebatch.cloud.loopback import serve_http
from tests.world import PROJECT

REPOSITORY = Path(__file__).parents[2]
OPERATOR = "group:oncall@example.com"
IMAGES = f"us-docker.pkg.dev/{PROJECT}/tools"
EXAMPLES = {
    "minimal": {},
    "shared-vpc": {
        "operators": json.dumps([OPERATOR]),
        "alert_email": "oncall@example.com",
        "image_repositories": json.dumps([IMAGES]),
    },
}


def tool(path, how):
    """A program under .tools/, where .ci/run installs it."""
    found = REPOSITORY / ".tools" / path
    if not found.exists():
        give_up = pytest.fail if os.environ.get("REBATCH_REQUIRE_TOOLS") else pytest.skip
        give_up(f"needs .tools/{path}: {how}")
    return found


class Plan:
    """Most of a plan's time goes on the archive, so it holds the package's subfolders only if `whole_package`."""

    def __init__(self, example, directory, *, whole_package):
        self.repository = directory
        left_out = shutil.ignore_patterns(".terraform*", "__pycache__")
        for folder in ("terraform", "functions", "shared/rebatch"):
            shutil.copytree(REPOSITORY / folder, directory / folder, ignore=left_out)
        if not whole_package:
            for subfolder in directory.glob("shared/rebatch/*/"):
                shutil.rmtree(subfolder)
        (directory / "infra").mkdir()
        for file in ("requirements.txt", "infra/dashboard.json"):
            shutil.copy(REPOSITORY / file, directory / file)
        self.folder = directory / "terraform/examples" / example

        variables = {"project_id": PROJECT, **EXAMPLES[example]}
        self._terraform("init", "-backend=false")
        self._terraform("plan", "-input=false", "-out=plan", *(f"-var={key}={to}" for key, to in variables.items()))
        shown = json.loads(self._terraform("show", "-json", "plan"))
        self.outputs = {name: output.get("value") for name, output in shown["planned_values"]["outputs"].items()}
        self._changes = [each for each in shown["resource_changes"] if each.get("module_address")]
        (self.archive,) = self.folder.glob(".terraform/archives/*.zip")

    @property
    def types(self):
        return {each["type"] for each in self._changes}

    def all(self, kind):
        """The module's resources of this type. What only an apply can tell is left out of them."""
        return [each["change"]["after"] for each in self._changes if each["type"] == kind]

    @property
    def functions(self):
        """From each entry point to its function's `service_config`, with the function's name."""
        return {
            function["build_config"][0]["entry_point"]: {**function["service_config"][0], "name": function["name"]}
            for function in self.all("google_cloudfunctions2_function")
        }

    def _terraform(self, command, *arguments):
        terraform = tool("terraform/bin/terraform", "run infra/scripts/install-terraform .tools/terraform")
        # Google's provider asks who it is as it starts, and keeps asking unless a proxy turns it away.
        with refusing_proxy() as proxy:
            env = {
                "HOME": str(self.repository),
                "TF_CLI_CONFIG_FILE": str(terraform.parents[1] / "terraformrc"),
                "CHECKPOINT_DISABLE": "1",
                "GOOGLE_OAUTH_ACCESS_TOKEN": "not-a-token",
                "HTTPS_PROXY": proxy,
                "GOGC": "1000",  # or the providers spend most of their time collecting garbage
            }
            done = subprocess.run(
                [terraform, command, "-no-color", *arguments],
                cwd=self.folder,
                env=env,
                capture_output=True,
                text=True,
                timeout=600,
            )
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextmanager
def refusing_proxy():
    def refuse(environ, start_response):
        start_response("403 Forbidden", [])
        return []

    server = serve_http(refuse)
    try:
        yield f"http://{server.host}"
    finally:
        server.stop()
