"""How large each kind of file may be."""

from typing import NamedTuple

from rebatch.core.errors import BadInput
from rebatch.core.units import MIB


class Limit(NamedTuple):
    kind: str
    most_bytes: int
    fix: str
    most_values: int = 250_000
    """YAML's or JSON's keys and values, or XML's elements. Time and memory go by these, not by bytes."""

    def check(self, size: int, source: str) -> None:
        if size > self.most_bytes:
            most = f"{self.most_bytes:,} bytes" if self.most_bytes % MIB else f"{self.most_bytes // MIB} MiB"
            raise BadInput(f"{source}: larger than the limit of {most} for {self.kind}: {self.fix}")

    @property
    def too_many_values(self) -> str:
        return f"more than the limit of {self.most_values:,} keys and values for {self.kind}: {self.fix}"


# The sweep's heartbeat holds the policy's text, in a Firestore document of at most 1 MiB. A lower limit would refuse
# policies that are deployed and work. Terraform's `policy_file` has the same one.
POLICY = Limit("a policy", 1_000_000, "remove comments, or move what profiles repeat under `defaults`")
# Batch takes 1 MB for a job and its sheet, but indentation and empty cells can make the files several times larger.
JOB = Limit("a job", 8 * MIB, "Batch takes 1 MB, so check that it is the right file, and keep data in a bucket")
SHEET = Limit("a sample sheet", 8 * MIB, "a job holds 1 MB, so split the sheet")
WORKBOOK = Limit(
    "a workbook once unpacked",
    64 * MIB,
    "delete its other worksheets and the empty rows below the table, or save the table as CSV",
    1_000_000,
)
TASKS = Limit("a list of tasks", 16 * MIB, "give the job's name instead, or list only the tasks that failed", 500_000)
LOG = Limit("a log", 64 * MIB, "give its last lines, from `tail -n 100000`")
