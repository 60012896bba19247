"""The sections of a policy. Each field of a `Section` is a key of the file."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, field
from msgspec.structs import fields

from rebatch.core.documents import FieldError, Where, as_mapping, is_null
from rebatch.core.model.verdict import Cause, CauseKind
from rebatch.core.policy import values as v
from rebatch.core.policy.reader import Section, check_keys, read_section


def doc(description: str) -> Meta:
    return Meta(description=description)


def change(label: str, description: str, example: str | int) -> Meta:
    """Describes a key of `Step` for the file, the replay command and the console alike (see `StepKey`)."""
    return Meta(title=label, description=description, examples=[example])


class Machines(Section, frozen=True):
    allow: Annotated[tuple[v.Family, ...], doc("The only families that may be picked; empty for all.")] = ()
    deny: Annotated[tuple[v.Family, ...], doc("Families that are never picked, even if allowed.")] = ("e2",)
    min_cpu_platform: Annotated[v.CpuPlatform, doc("Only families that offer this CPU platform are picked.")] = ""
    gpus: Annotated[tuple[v.GpuType, ...], doc("The GPU models that will do, in order of preference.")] = ()
    on_demand: Annotated[bool, doc("Whether rebatch may ask for on-demand VMs.")] = True


class Limits(Section, frozen=True):
    attempts_per_task: Annotated[v.Attempts, doc("Attempts of one task, not counting its moves.")] = 12
    memory_mib: Annotated[v.MemoryMib, doc("The most memory that a task grows to.")] = 512 * 1024
    retry_usd_per_run: Annotated[v.Usd | None, doc("What one run's retries may cost, in US dollars.")] = None
    waste_usd: Annotated[v.Usd | None, doc("What a run may lose on larger retries, beside its own cost.")] = 100
    on_demand_usd_per_hour: Annotated[v.Usd | None, doc("The most that leaving Spot may add per task and hour.")] = 1
    resumes: Annotated[v.Retries, doc("How often a task may resume from a checkpoint, spending no budget.")] = 100
    max_active_retries: Annotated[v.Count | None, doc("How many tasks a workload may retry at once.")] = None
    queue_time_s: Annotated[v.Patience | None, doc("How long a task may queue before it is given up.")] = None


class Step(Section, frozen=True):
    """Changes to a shape, from the policy's `steps` or from a replay. What is not named stays as it is."""

    takes_null = False

    machine_type: Annotated[v.MachineType | None, change("Machine type", "The machine type.", "n2-highmem-8")] = None
    cpu_milli: Annotated[v.CpuMilli | None, change("vCPUs", "vCPUs for each task.", "8")] = None
    memory_mib: Annotated[v.MemoryMib | None, change("Memory", "Memory for each task.", "64GiB")] = None
    boot_disk_gb: Annotated[v.DiskGb | None, change("Boot disk", "The boot disk's size.", "200GB")] = None
    time_limit_s: Annotated[v.TimeLimit | None, change("Time limit", "How long each task may run.", "12h")] = None
    gpus: Annotated[v.Gpus | None, change("GPUs", "GPUs for each VM; 0 for none.", 1)] = None
    spot: Annotated[
        bool | None, change("Provisioning", "Spot VMs, or else on demand.", True), ("Spot", "on demand")
    ] = None
    gpu_type: Annotated[v.GpuType | None, change("GPU model", "The GPU model.", "A100")] = None
    instance_template: Annotated[
        v.Resource | None, change("Instance template", "Another template, for a job that runs on one.", "big-vm")
    ] = None

    def check(self, where: Where) -> None:
        if self == Step():
            raise FieldError(where, "this step changes nothing: add a key such as memory or machine_type")


class StepKey(NamedTuple):
    """A key of `Step`. The replay command, its flags and the console's form are built from these."""

    name: str
    """As it is written in a policy or a command."""
    label: str
    description: str
    example: str | int
    words: Sequence[str]
    """For a key that is true or false: what people call each. It follows `change(...)` in the annotation."""

    @property
    def written_type(self) -> object:
        """What a command's JSON may hold. An amount is text or a number, and is parsed when the step is read."""
        return str | int | float | None if isinstance(self.example, str) else type(self.example) | None


STEP_KEYS = tuple(
    StepKey(field.encode_name, meta.title, meta.description, meta.examples[0], words[0] if words else ())
    for field in fields(Step)
    for meta, *words in [field.type.__metadata__]
)


class CausePolicy(Section, frozen=True):
    retries: Annotated[v.Retries, doc("How often a task may be retried, or moved, for this cause.")] = 0
    factor: Annotated[float, Meta(gt=1, le=100), doc("What ran out is multiplied by this.")] = 2
    on_demand_after: Annotated[v.Attempts | None, doc("Leave Spot after so many preemptions; null for never.")] = None
    steps: Annotated[tuple[Step, ...], doc("The shapes of the first retries, in order.")] = ()


BUILT_IN_CAUSES = {
    cause: CausePolicy(cause.default_retries, on_demand_after=2 if cause is Cause.PREEMPTED else None)
    for cause in Cause
}


def _misplaced(cause: Cause) -> dict[str, str]:
    """The keys that this cause's remedy does not use, each with its fix."""
    fixes, resources = {}, " or ".join(each for each in Cause if each.kind is CauseKind.RESOURCE)
    if cause.kind is not CauseKind.RESOURCE:
        fixes["factor"] = f"it does nothing for {cause}: move it to {resources}"
    if cause is not Cause.PREEMPTED:
        fixes["on_demand_after"] = f"it does nothing for {cause}: move it to preempted"
    if cause.kind is CauseKind.QUEUE:
        fixes["steps"] = f"{cause} is remedied by waiting or moving, not by a new shape: remove it, and list sites"
    return fixes


def _read_causes(value: Any, where: Where, base: Any) -> dict[Cause, CausePolicy]:
    written, causes = {} if is_null(value) else as_mapping(value, where), dict(base)
    check_keys(written, causes, where)
    for cause in map(Cause, written):
        causes[cause] = read_section(CausePolicy, written[cause], (*where, cause), causes[cause], _misplaced(cause))
    return causes


_CAUSE_KEYS = {
    cause.value: {"$ref": "CausePolicy", "without": list(_misplaced(cause)), "description": f"The remedy for {cause}."}
    for cause in Cause
}
Causes = Annotated[
    Mapping[Cause, CausePolicy], v.mapping(_read_causes, properties=_CAUSE_KEYS, additionalProperties=False)
]


class Outputs(Section, frozen=True):
    paths: Annotated[tuple[v.OutputPath, ...], doc("The gs:// objects that each task must write.")] = ()
    min_size_bytes: Annotated[v.Bytes, doc("A smaller object counts as missing.")] = 0
    written_since: Annotated[Literal["attempt", "run", "ever"], doc("An older object counts as missing.")] = "attempt"


class Rule(Section, frozen=True):
    cause: Annotated[v.RuleCause, doc("The cause of a failure that matches.")]
    exit_codes: Annotated[tuple[v.ExitCode, ...], doc("The task's exit code is one of these.")] = ()
    log: Annotated[v.LogPattern, doc("An RE2 pattern that is found in the end of the task's log.")] = ""

    def check(self, where: Where) -> None:
        if not self.exit_codes and not self.log:
            raise FieldError(where, "this rule has nothing to match: add exit_codes or log")


def log_patterns_of(rules: Sequence[Rule]) -> list[str]:
    return [rule.log for rule in rules if rule.log]


class Breaker(Section, frozen=True):
    enabled: Annotated[bool, doc("Whether the breaker may open.")] = True
    after: Annotated[int, Meta(ge=1, le=10**6), doc("It opens after so many retries failed for one cause.")] = 20
    cooldown_s: Annotated[
        v.Seconds, doc("How long an open breaker waits, after its trials have failed, before it starts more.")
    ] = 600


class Learning(Section, frozen=True):
    retries: Annotated[bool, doc("An out-of-memory retry may jump to the size that similar tasks needed.")] = True
    first_attempt: Annotated[bool, doc("`submit` and `exec` size a new job by what similar tasks needed.")] = False
    shrink: Annotated[tuple[Literal["memory", "cpus", "disk"], ...], doc("What `first_attempt` may also lower.")] = ()


class Site(Section, frozen=True):
    name: Annotated[v.Name, doc("What the site is called.")]
    region: Annotated[v.Region, doc("Its region.")]
    zones: Annotated[tuple[v.Zone, ...], doc("Its zones; empty for any.")] = ()
    usual_wait_s: Annotated[v.Seconds, doc("How long jobs usually queue there.")] = 0
    patience_s: Annotated[v.Patience | None, doc("Replaces the profile's patience at this site.")] = None
    network: Annotated[v.Resource, doc("The VPC network of jobs that move there.")] = ""
    subnetwork: Annotated[v.Resource, doc("The subnetwork of jobs that move there.")] = ""
    service_accounts: Annotated[tuple[v.Email, ...], doc("If given, only jobs that run as one may move there.")] = ()

    def check(self, where: Where) -> None:
        for position, zone in enumerate(self.zones):
            if zone.rpartition("-")[0] != self.region:
                fix = f"write a zone like {self.region}-a, or give it a site of its own"
                raise FieldError((*where, "zones", position), f"{zone} is not in {self.region}: {fix}")


class Match(Section, frozen=True):
    labels: Annotated[v.Labels, doc("The job has all these labels and values.")] = field(default_factory=dict)

    def covers(self, labels: Mapping[str, str]) -> bool:
        return self.labels.items() <= labels.items()


class Block(Section, frozen=True, kw_only=True):
    """A block of settings: `defaults`, the body of a profile, or a job's own."""

    machines: Annotated[Machines, doc("Which machines rebatch may pick.")] = Machines()
    limits: Annotated[Limits, doc("Bounds that only a person's replay may pass.")] = Limits()
    patience_s: Annotated[v.Patience, doc("How long a job may queue before it moves.")] = 6 * 3600
    idle_timeout_s: Annotated[v.Patience | None, doc("How long a task may be silent before it is stopped.")] = None
    hurry_after: Annotated[float, Meta(ge=0, le=1), doc("Once this share is done, use the quickest site.")] = 0.9
    wave_s: Annotated[v.Seconds, doc("The least time between retries of an array that is still running.")] = 600
    causes: Annotated[Causes, doc("Each cause's budget and remedy.")] = field(default_factory=BUILT_IN_CAUSES.copy)
    outputs: Annotated[Outputs, doc("What a task must have written to count as succeeded.")] = Outputs()
    rules: Annotated[tuple[Rule, ...], doc("Your own signs of a cause. The first that matches decides.")] = ()
    breaker: Annotated[Breaker, doc("Holds a program's retries while they keep failing for one cause.")] = Breaker()
    learn: Annotated[Learning, doc("Use of the sizes that tasks of the same program needed.")] = Learning()
    scouts: Annotated[int, Meta(ge=0, le=10**6), doc("How many failed tasks are retried first, as a trial.")] = 20
    measure: Annotated[bool, doc("Whether tasks report the memory, CPU and disk that they use.")] = False
    quote_logs: Annotated[bool, doc("Whether stored evidence may quote a line of a task's log.")] = False


class Profile(Block, frozen=True, kw_only=True):
    """The settings for the jobs that match. Those that it does not state are from `defaults`."""

    name: str = "default"
    match: Match = field(default_factory=Match)

    @property
    def machine_types_in_steps(self) -> set[str]:
        return {step.machine_type for cause in self.causes.values() for step in cause.steps if step.machine_type}
