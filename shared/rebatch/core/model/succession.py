"""How a run is linked to the run that it continues, and to the one that continues it.

Runs form a chain: each has at most one successor. Field names are part of the ledger's format.
"""

from msgspec import Struct

from rebatch.core.model.indices import NONE, Indices
from rebatch.core.model.job import JobName
from rebatch.core.model.shape import Shape


class Successor(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The run that continues this one. It begins as a claim, which is made before its job is created."""

    job: JobName
    key: str
    """Written into that job, to tell it from any other with its name."""
    taken: Indices = NONE
    """The tasks that it runs again."""
    held: Indices = NONE
    """The tasks that a brake held. They are handed over too, whether it runs them or not."""
    left_out: Indices = NONE
    """Those whose rows its sheet no longer has."""
    lease_until: float | None = None
    """Until then, its job may be being created. None once the ledger has its run."""
    run: str = ""
    """Its id, once its job has been seen."""

    @property
    def is_certain(self) -> bool:
        return self.lease_until is None

    @property
    def handed_over(self) -> Indices:
        """The tasks that the earlier run may no longer start."""
        return self.taken | self.held

    @property
    def name(self) -> str:
        """What to call it in a command."""
        return self.run or self.job.id


class Predecessor(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The run that this one continues."""

    run: str
    key: str
    """That of the claim on it."""
    asked: Shape
    """What the corrected job asks for. The first attempt may have more, which its tasks had reached."""
    tasks: Indices = NONE
    """The tasks that are still with it. Each comes over once it has ended there."""
    ran_until: float = 0
    """When the last of those was seen to end, if any was still at work when this run began."""
