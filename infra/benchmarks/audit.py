"""An audit of a saved list of jobs, beside the time that Google's client takes only to parse that list."""

import json
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import yaml
from google.cloud import batch_v1
from google.protobuf.json_format import ParseDict

from infra.benchmarks.figures import Baseline, Figure, Result, Target, require
from infra.benchmarks.instance import peak_mb
from rebatch.cli.audit import audit

WORKLOADS = 200
FAILED_SHARE = 0.3
PARENT = "projects/example-project/locations/us-central1"
EXIT_CODES = [50001] * 8 + [137] * 4 + [1] * 3 + [2, 127, 50002, 50005, None]
"""None is a stockout."""


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float
    jobs: int


def run(quick: bool) -> Result:
    jobs = 2000 if quick else 20_000
    tenth, _ = measure(jobs // 10, "json", FAILED_SHARE)
    usual, client = measure(jobs, "json", FAILED_SHARE)
    as_yaml, yaml_client = measure(jobs, "yaml", FAILED_SHARE)
    all_failed, failed_client = measure(jobs, "json", 1)
    parsing, twice = "Google's client parsing them", Target("times", 2)
    return Result(
        figures=[
            Figure(f"CPU to audit {jobs:,} saved jobs", usual.cpu_s, "s", Baseline(parsing, client.cpu_s), twice),
            Figure(
                "The same, if every job failed",
                all_failed.cpu_s,
                "s",
                Baseline(parsing, failed_client.cpu_s),
                twice,
                detail=True,
            ),
            Figure(
                f"CPU to audit {jobs:,} jobs saved as YAML",
                as_yaml.cpu_s,
                "s",
                Baseline("libyaml and Google's client", yaml_client.cpu_s),
                twice,
                Baseline("Google's client, from JSON", client.cpu_s),
                detail=True,
            ),
            Figure(
                "An audit's CPU for each job",
                1000 * usual.cpu_s / usual.jobs,
                "ms",
                Baseline("with a tenth of the jobs", 1000 * tenth.cpu_s / tenth.jobs),
                Target("times", 1.25),
                detail=True,
            ),
            Figure(
                "An audit's peak memory",
                max(usual.peak_mb, as_yaml.peak_mb, all_failed.peak_mb),
                "MB",
                Baseline(parsing, client.peak_mb),
                Target("under", 500),
                detail=True,
            ),
        ]
    )


def measure(count: int, form: str, failed_share: float) -> tuple[Cost, Cost]:
    """The audit's cost and the client's, each in a new process, after its imports."""
    with TemporaryDirectory() as folder:
        path = Path(folder, f"jobs.{form}")
        save(path, past_jobs(count, failed_share))
        costs = _in_a_new_process(_audit, path), _in_a_new_process(_parse, path)
    require(
        all(cost.jobs == count for cost in costs), f"of {count} jobs, {costs[0].jobs} and {costs[1].jobs} were read"
    )
    return costs


def save(path: Path, jobs: Iterator[dict[str, Any]]) -> None:
    """As gcloud prints them."""
    with path.open("w", encoding="utf-8") as file:
        if path.suffix == ".yaml":
            yaml.dump_all(jobs, file, yaml.CSafeDumper, explicit_start=True)
        else:
            file.write(json.dumps(list(jobs), indent=2, sort_keys=True))


def past_jobs(count: int, failed_share: float) -> Iterator[dict[str, Any]]:
    """A month of jobs, each with its own name, variables and times. One workload in five runs arrays."""
    chance = random.Random(0)
    workloads = [
        (
            chance.choice(["e2-standard", "n2-standard", "n2d-standard", "n2-highmem"]),
            chance.choice([2, 4, 8, 16]),
            chance.choice([1] * 12 + [10, 100, 1000]),
        )
        for _ in range(WORKLOADS)
    ]
    for number in range(count):
        workload = chance.randrange(WORKLOADS)
        exit_code = chance.choice(EXIT_CODES) if chance.random() < failed_share else 0
        job = _spec(f"job-{number}", workload, *workloads[workload])
        yield job | _history(job, exit_code, chance)


def _spec(job_id: str, workload: int, series: str, cpus: int, tasks: int) -> dict[str, Any]:
    container = {
        "imageUri": f"us-docker.pkg.dev/example-project/tools/step-{workload}:1.0",
        "commands": ["run", job_id],
    }
    task_spec = {
        "runnables": [{"container": container}],
        "computeResource": {"cpuMilli": str(cpus * 1000), "memoryMib": str(cpus * 4096)},
        "environment": {"variables": {"INPUT": f"gs://samples/{job_id}.bam", "OUTPUT": f"gs://results/{job_id}"}},
        "maxRunDuration": "86400s",
    }
    name = f"{PARENT}/jobs/{job_id}"
    group = {"name": f"{name}/taskGroups/group0", "taskCount": str(tasks), "parallelism": str(tasks)}
    return {
        "name": name,
        "uid": f"{job_id}-4bca8557-1f41-4d96",
        "taskGroups": [group | {"taskSpec": task_spec}],
        "allocationPolicy": {
            "instances": [{"policy": {"machineType": f"{series}-{cpus}", "provisioningModel": "SPOT"}}],
            "labels": {"batch-job-id": job_id},
            "location": {"allowedLocations": ["regions/us-central1", *(f"zones/us-central1-{z}" for z in "abcf")]},
            "serviceAccount": {"email": "jobs@example-project.iam.gserviceaccount.com"},
        },
        "labels": {"team": "genomics"},
        "logsPolicy": {"destination": "CLOUD_LOGGING"},
    }


def _history(job: dict[str, Any], exit_code: int | None, chance: random.Random) -> dict[str, Any]:
    created, seconds = 1_790_000_000 + chance.uniform(0, 30 * 86400), round(chance.uniform(60, 7200))
    tasks, state = int(job["taskGroups"][0]["taskCount"]), "SUCCEEDED" if exit_code == 0 else "FAILED"

    def at(after_s: float) -> str:
        return f"{datetime.fromtimestamp(created + after_s, UTC):%Y-%m-%dT%H:%M:%S.%f}Z"

    def event(after_s: float, old: str, new: str, why: str = "") -> dict[str, str]:
        description = f"Job state is set from {old} to {new} for job {job['name']}.{why}"
        return {"type": "STATUS_CHANGED", "description": description, "eventTime": at(after_s)}

    status: dict[str, Any] = {"state": state, "statusEvents": [event(5, "QUEUED", "SCHEDULED")]}
    if exit_code is None:
        why = "Batch Error: code - CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED, description - not enough resources"
        status["statusEvents"].append(event(seconds, "SCHEDULED", "FAILED", why))
    else:
        why = (
            f"Job failed due to task failure. Specifically, task with index {chance.randrange(tasks)} failed due to "
            'the following task event: "Task state is updated from RUNNING to FAILED on zones/us-central1-b/instances/'
            f'{chance.getrandbits(62)} with exit code {exit_code}."'
        )
        failed = chance.randint(1, max(tasks // 5, 1)) if exit_code else 0
        counts = {key: str(n) for key, n in (("FAILED", failed), ("SUCCEEDED", tasks - failed)) if n}
        vm = job["allocationPolicy"]["instances"][0]["policy"] | {"taskPack": "1", "bootDisk": {"sizeGb": "30"}}
        status["statusEvents"] += [
            event(60, "SCHEDULED", "RUNNING"),
            event(60 + seconds, "RUNNING", state, why * bool(failed)),
        ]
        status |= {"runDuration": f"{seconds}s", "taskGroups": {"group0": {"counts": counts, "instances": [vm]}}}
    return {"createTime": at(0), "updateTime": at(60 + seconds), "status": status}


def _in_a_new_process(work: Callable[[Path], int], path: Path) -> Cost:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_timed, work, path).result()


def _timed(work: Callable[[Path], int], path: Path) -> Cost:
    began = time.process_time()
    jobs = work(path)
    return Cost(time.process_time() - began, peak_mb(), jobs)


def _audit(path: Path) -> int:
    answer = path.with_name("audit.json")
    with answer.open("w", encoding="utf-8") as file, redirect_stdout(file):
        audit([str(path), "--json"], standalone_mode=False)
    return int(json.loads(answer.read_bytes())["jobs"])


def _parse(path: Path) -> int:
    with path.open(encoding="utf-8") as file:
        jobs = yaml.load_all(file, yaml.CSafeLoader) if path.suffix == ".yaml" else json.load(file)
        return sum(bool(ParseDict(job, batch_v1.Job.pb()()).name) for job in jobs)
