"""The replay commands to suggest for a run's failed tasks. Each is checked by the rules that will judge it."""

import shlex
from collections import defaultdict
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.decide import commands
from rebatch.core.errors import BadInput
from rebatch.core.machines.machine_types import machine
from rebatch.core.model.cohort import Cohort, Stage
from rebatch.core.model.indices import NONE, Indices, format_indices, union
from rebatch.core.model.job import Phase
from rebatch.core.model.names import TaskNames
from rebatch.core.model.reasons import ScoutsGivenUp
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import Cause, CauseKind, Verdict
from rebatch.core.policy import Policy, Profile
from rebatch.core.present.next_steps import continue_command
from rebatch.core.protocol.commands import Command
from rebatch.core.sizing.remedies import NoRemedy, remedy
from rebatch.core.units import format_duration

_MOST_NAMES = 8
_LONGEST_INDICES = 60
_UNLIMITED_MIB = 1 << 40


class Replay(Struct, frozen=True):
    indices: str
    command: str
    purpose: str
    """Such as "To run task 3 again with more memory"."""


class _More(Struct, frozen=True, kw_only=True):
    """What tasks need that they did not have."""

    memory_mib: int = 0
    boot_disk_gb: int = 0
    time_limit_s: int = 0
    machine_type: str = ""

    def options(self) -> dict[str, str]:
        memory = f"{self.memory_mib}MiB" if self.memory_mib % 1024 else f"{self.memory_mib // 1024}GiB"
        return {
            **({"machine_type": self.machine_type} if self.machine_type else {}),
            **({"memory": memory} if self.memory_mib else {}),
            **({"boot_disk": f"{self.boot_disk_gb}GB"} if self.boot_disk_gb else {}),
            **({"time_limit": format_duration(self.time_limit_s).replace(" ", "")} if self.time_limit_s else {}),
        }


def suggest_replays(
    run: Run, names: TaskNames, policy: Policy, now: float, only: Indices | None = None
) -> list[Replay]:
    """Commands that can be run in any order. Tasks get none if a replay could not help them, or would be refused."""
    if not run.spec_stored and run.attempt(1).phase is Phase.DELETING:
        return []
    failed, profile = run.tasks(Stage.FAILED) & (only or run.all_tasks), policy.profile_of(run)
    needs = defaultdict[_More, Indices](Indices)
    for cohort in run.among(failed):
        if (more := _more(_largest_tried(run, cohort), cohort.verdict, profile)) is not None:
            needs[more] |= cohort.indices

    def accepted(more: _More, indices: Indices) -> bool:
        asked = {"action": "replay", "run": run.id, "indices": format_indices(indices), **more.options()}
        with suppress(BadInput):
            return bool(commands.apply(run, msgspec.convert(asked, Command), run.commanded_at + 1, policy, now))
        return False

    plans = [(more, indices) for more, indices in needs.items() if not run.traits.gang and accepted(more, indices)]
    if needs and not plans and run.all_or_nothing:
        most = _More(**{field: max(getattr(more, field) for more in needs) for field in _More.__struct_fields__})
        plans = [(most, run.all_tasks)] if accepted(most, run.all_tasks) else []
    replays = []
    for more, indices in sorted(plans, key=lambda plan: plan[1].min()):
        options = _choosing(run, names, indices, alone=len(plans) == 1) | more.options()
        words = (word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value))
        command = shlex.join(["rebatch", "replay", run.id, *words])
        replays.append(Replay(format_indices(indices), command, _purpose(run, names, indices, more)))
    return replays


def _largest_tried(run: Run, cohort: Cohort) -> Shape:
    """Tasks that were given up with their scouts need more than the scouts had, not more than they had themselves."""
    if not isinstance(cohort.ending, ScoutsGivenUp):
        return cohort.shape
    scouts = union(scouting.scouts for scouting in run.scoutings if scouting.cause is cohort.cause)
    shapes = (scout.shape for scout in run.among(scouts) if scout.cause is cohort.cause)
    return max(
        shapes, key=lambda shape: (shape.memory_mib, shape.boot_disk_gb, shape.time_limit_s), default=cohort.shape
    )


def _more(shape: Shape, verdict: Verdict | None, profile: Profile) -> _More | None:
    """What the next retry would have got, if no budget or limit had stopped it. None if no replay can give that."""
    if verdict is None or verdict.cause.kind is not CauseKind.RESOURCE:
        return _More()
    unlimited = replace(profile, limits=replace(profile.limits, memory_mib=_UNLIMITED_MIB))
    try:
        new = remedy(shape, verdict, len(profile.causes[verdict.cause].steps) + 1, unlimited).shape
    except NoRemedy:
        return None
    vm = machine(new.machine_type)  # a replay can name a GPU only by the machine that comes with it
    more = _More(
        memory_mib=new.memory_mib * (new.memory_mib > shape.memory_mib and new.gpu_type == shape.gpu_type),
        boot_disk_gb=new.boot_disk_gb * (new.boot_disk_gb > shape.boot_disk_gb),
        time_limit_s=new.time_limit_s * (new.time_limit_s > shape.time_limit_s),
        machine_type=new.machine_type * bool(new.gpu_type != shape.gpu_type and vm and vm.gpus),
    )
    return more if more != _More() else None


def _choosing(run: Run, names: TaskNames, indices: Indices, *, alone: bool) -> dict[str, str]:
    """The shortest plain way to choose exactly these tasks."""
    if alone and run.state.ended and (run.traits.gang or indices == run.tasks(Stage.FAILED, Stage.CANCELLED)):
        return {}
    listed = names.of_all(indices) if len(indices) <= _MOST_NAMES else []
    if listed and all(name.isprintable() and not {",", '"'} & set(name) for name in listed):
        return {"names": ",".join(listed)}
    spelt, cause = format_indices(indices), next(run.among(indices)).cause
    failed = run.among(run.tasks(Stage.FAILED))
    with_cause = union(c.indices for c in failed if c.cause is cause) if cause and run.state.ended else NONE
    return {"cause": str(cause)} if len(spelt) > _LONGEST_INDICES and with_cause == indices else {"indices": spelt}


def _purpose(run: Run, names: TaskNames, indices: Indices, more: _More) -> str:
    failed = run.tasks(Stage.FAILED)
    if indices - failed:
        cancelled = run.tasks(Stage.CANCELLED)
        even = f", even cancelled {names.describe(cancelled, most=4)}" if cancelled else ""
        which = f"every task again{even} (this job's tasks cannot be rerun apart)"
    elif indices == failed:
        which = "it again" if len(failed) == 1 else "the failed tasks again"
    else:
        which = f"{names.describe(indices, most=4)} again"
    gains = {
        "more memory": more.memory_mib,
        "a larger boot disk": more.boot_disk_gb,
        "more time": more.time_limit_s,
        "a larger GPU": more.machine_type,
    }
    given = " and ".join(gain for gain, amount in gains.items() if amount)
    if given:
        return f"To run {which} with {given}"
    only_preempted = all(cohort.cause is Cause.PREEMPTED for cohort in run.among(indices & failed))
    if only_preempted:
        return f"To run {which} with a fresh budget"
    if continue_command(run, indices):
        return f"To run {which} unchanged, if the cause lay outside the job, as in its image or in a file that it reads"
    return f"To run {which}, once the cause is corrected"
