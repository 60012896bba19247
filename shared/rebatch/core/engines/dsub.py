"""dsub. It has retries of its own only with --retries, and then numbers a task's tries in a label."""

from collections.abc import Mapping, Sequence

from rebatch.core.engines.protocol import Engine, EngineTask, Knobs
from rebatch.core.job.view import Job


class Dsub(Engine):
    name = "dsub"
    knobs = Knobs(
        memory="`--min-ram`",
        disk="`--disk-size` or `--boot-disk-size`",
        time_limit="`--timeout`",
        spot_retries="`--retries`, with `--preemptible N` and `--wait`",
        retries="`--retries`, with `--wait`",
        place="`--regions` or `--zones`",
        machine="name another family in `--machine-type`",
    )
    try_label = "task-attempt"
    repeats_command = True
    own_retries = "--retries"
    cancels_by_another_command = True  # ddel

    def has_labelled(self, labels: Mapping[str, str]) -> bool:
        return "dsub-version" in labels

    def may_retry(self, labels: Mapping[str, str]) -> bool:
        return self.try_label in labels

    def task(self, labels: Mapping[str, str]) -> EngineTask | None:
        name = labels.get("job-name")
        return EngineTask(name, shard=labels.get("task-id", "").removeprefix("task-")) if name else None

    def call(self, job: Job, scripts: Sequence[str]) -> str:
        labels = job.labels_with_vms
        return f"{labels['job-id']} {labels.get('task-id')}" if "job-id" in labels else ""
