"""Terraform refuses, at plan time, a policy that the functions would not load."""

import shutil
import subprocess

import pytest

from rebatch.core.limits import POLICY
from tests.deploy.plans import REPOSITORY, tool


@pytest.mark.parametrize("excess", [0, 1])
def test_terraform_has_the_same_limit_in_bytes(tmp_path, excess):
    terraform = tool("terraform/bin/terraform", "run infra/scripts/install-terraform .tools/terraform")
    shutil.copy(REPOSITORY / "terraform/variables.tf", tmp_path)  # alone, it needs no provider
    (tmp_path / "policy.yaml").write_bytes("mode: act # éé".encode().ljust(POLICY.most_bytes + excess, b"x"))

    done = subprocess.run(
        [terraform, "plan", "-no-color", "-var=project_id=example-project", "-var=policy_file=policy.yaml"],
        cwd=tmp_path,
        env={"HOME": str(tmp_path), "CHECKPOINT_DISABLE": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )

    assert (done.returncode, "larger than the limit" in done.stderr) == (excess, bool(excess)), done.stderr
