"""Snakemake, with its googlebatch plug-in."""

from collections.abc import Mapping

from rebatch.core.engines.protocol import Engine, EngineTask, Knobs


class Snakemake(Engine):
    name = "Snakemake"
    knobs = Knobs(
        memory="the rule's `googlebatch_memory` and `googlebatch_machine_type`",
        disk="the rule's `googlebatch_boot_disk_gb`",
        time_limit="the rule's `googlebatch_max_run_duration`",
        spot_retries="`--preemptible-retries`",
        retries="`--retries`",
        place="`--googlebatch-region`",
        machine="name another family in the rule's `googlebatch_machine_type`",
    )
    own_retries = "--retries"
    how_to_stop_retries = "leave --retries at 0"

    def has_labelled(self, labels: Mapping[str, str]) -> bool:
        return "snakemake-job" in labels

    def task(self, labels: Mapping[str, str]) -> EngineTask | None:
        return EngineTask(name) if (name := labels.get("snakemake-job")) else None
