"""`rebatch submit`."""

import click

from rebatch.cli.choosing import WORDS
from rebatch.cli.details import print_details
from rebatch.cli.terminal import json_option, print_json, warn
from rebatch.core.build.first_job import FirstJob
from rebatch.core.engines import retrying_engine
from rebatch.core.errors import BadInput
from rebatch.core.job.names import check_job_id
from rebatch.core.sizing.changes import describe
from rebatch.core.submit.shaping import Request
from rebatch.files import read_job, read_policy
from rebatch.files.sheets import read_sheet
from rebatch.files.text import check_stdin_used_once, name_of
from rebatch.service.client import submit as submitting


@click.command()
@click.argument("file")
@click.option(
    "--tasks", metavar="SHEET", help="A CSV or TSV file: a task for each row, with its cells as ROW_<COLUMN>."
)
@click.option("--columns", type=WORDS, metavar="A,B", help="The sheet's headings, if it has none or they are in doubt.")
@click.option("--name-by", type=WORDS, metavar="COLUMN", help="The sheet's column that names the tasks.")
@click.option("--id", "job_id", metavar="JOB_ID", help="The job's id. With one, repeating the command is safe.")
@click.option("--region", metavar="REGION", help="By default, the job's own, or else the first of REBATCH_REGIONS.")
@click.option("--policy", "policy_file", metavar="FILE", help="Your own policy, for the job and its retries.")
@click.option("--gpus", type=click.IntRange(min=0), metavar="N", help="GPUs for each VM; 0 for none, and no drivers.")
@click.option("--dry-run", is_flag=True, help="Create nothing. With --policy, call no service.")
@json_option
def submit(
    file: str,
    tasks: str | None,
    columns: str | None,
    name_by: str | None,
    job_id: str | None,
    region: str | None,
    policy_file: str | None,
    gpus: int | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Shape a job by the policy, opt it in, and create it with your own credentials.

    FILE (- for standard input) is a Batch job in YAML or JSON, as `gcloud batch jobs submit --config` takes it.

    \b
    rebatch submit align.yaml --tasks samples.csv --name-by sample
    """
    if name_by and tasks is None:
        raise BadInput("--name-by names a column of a sample sheet: give the sheet with --tasks")
    if columns and tasks is None:
        raise BadInput("--columns names the columns of a sample sheet: give the sheet with --tasks")
    check_stdin_used_once(file, tasks, policy_file)
    doubts: list[str] = []
    job = read_job(file, strict=True, warn=doubts.append)
    for doubt in () if as_json else doubts:  # Now, since one may explain why the job is then refused.
        warn(doubt)
    policy = None if policy_file is None else read_policy(policy_file)
    if job_id is not None:
        check_job_id(job_id)
    sheet = None if tasks is None else read_sheet(tasks, name_by, columns=columns, job=job)
    request = Request(job=job, source=name_of(file), region=region, gpus=gpus, sheet=sheet, policy=policy)
    if dry_run:
        done, run, created = submitting.dry_run(request), None, False
    else:
        deployment, request = submitting.connect_for(request)
        done, created = submitting.submit(deployment, request, job_id)
        run = done.job.uid
    if as_json:
        about = {"region": done.region, "created": created, "changes": done.changes}
        print_json({"run": run, **about, "warnings": [*doubts, *done.warnings], "job": done.job.json})
        return
    _print(done, run, created=created)
    for warning in done.warnings:
        warn(warning)


def _print(done: FirstJob, run: str | None, *, created: bool) -> None:
    if not run:
        headline = "Dry run: nothing was created. Add --json for the whole job."
    else:
        headline = f"Created {done.job.path}" if created else f"Already submitted as {done.job.path}"
    rows = {
        "Run": [run or ""],
        "Shape": [describe(done.job.shape_in(done.region))],
        "Changes": (done.changes or ["none"]) if created or not run else [],
        "Follow": [f"rebatch wait {run}"] if run and not retrying_engine(done.job) else [],
    }
    print_details(headline, rows)
