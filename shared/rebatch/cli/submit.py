"""`rebatch submit`."""

from collections.abc import Sequence

import click

from rebatch.cli.choosing import WORDS, indices_option, names_option
from rebatch.cli.details import print_details
from rebatch.cli.terminal import json_option, print_json, warn
from rebatch.cloud.account import who_asks
from rebatch.core.build.first_job import FirstJob
from rebatch.core.engines import retrying_engine
from rebatch.core.errors import BadInput
from rebatch.core.job.names import check_job_id
from rebatch.core.model.indices import Indices, format_indices
from rebatch.core.sizing.changes import describe
from rebatch.core.submit.shaping import Request
from rebatch.files import read_job, read_policy
from rebatch.files.sheets import read_sheet
from rebatch.files.text import check_stdin_used_once, name_of
from rebatch.service.client import submit as submitting
from rebatch.service.client.continuing import Continued, continue_run


@click.command()
@click.argument("file")
@click.option(
    "--tasks", metavar="SHEET", help="A CSV, TSV or .xlsx file: a task for each row, with its cells as ROW_<COLUMN>."
)
@click.option("--columns", type=WORDS, metavar="A,B", help="The sheet's headings, if it has none or they are in doubt.")
@click.option("--name-by", type=WORDS, metavar="COLUMN", help="The column that names the tasks, or several: A,B.")
@click.option("--continue", "continues", type=WORDS, metavar="RUN", help="Run only what RUN has not done.")
@indices_option
@names_option
@click.option("--after", type=WORDS, multiple=True, metavar="RUN", help="Start once RUN has succeeded. Repeatable.")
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
    continues: str | None,
    indices: Indices | None,
    names: tuple[str, ...] | None,
    after: tuple[str, ...],
    job_id: str | None,
    region: str | None,
    policy_file: str | None,
    gpus: int | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Shape a job by the policy, opt it in, and create it with your own credentials.

    FILE (- for standard input) is a Batch job in YAML or JSON, as `gcloud batch jobs submit --config` takes it.

    With --continue, a corrected job runs the tasks that failed, and the rows that are new or have changed. Each keeps
    its index. --indices and --names then choose which of the unchanged tasks run.

    \b
    rebatch submit align.yaml --tasks samples.csv --name-by sample --id monday
    rebatch submit align.yaml --tasks samples.csv --name-by sample --continue monday
    rebatch submit merge.yaml --after monday
    """
    if name_by and tasks is None:
        raise BadInput("--name-by names a column of a sample sheet: give the sheet with --tasks")
    if columns and tasks is None:
        raise BadInput("--columns names the columns of a sample sheet: give the sheet with --tasks")
    if (indices or names) and not continues:
        raise BadInput("--indices and --names choose among the tasks of an earlier run: name it with --continue")
    check_stdin_used_once(file, tasks, policy_file)
    doubts: list[str] = []
    job = read_job(file, strict=True, warn=doubts.append)
    for doubt in () if as_json else doubts:  # Now, since one may explain why the job is then refused.
        warn(doubt)
    policy = None if policy_file is None else read_policy(policy_file)
    if job_id is not None:
        check_job_id(job_id)
    sheet = None if tasks is None else read_sheet(tasks, name_by, columns=columns, job=job)
    request = Request(
        job=job,
        source=name_of(file),
        region=region,
        gpus=gpus,
        sheet=sheet,
        policy=policy,
        after=after,
        continues=continues or "",
        indices=indices,
        names=names,
    )
    continued, done = None, None
    if continues:
        deployment, request = submitting.connect_for(request)
        continued = continue_run(deployment, request, job_id, dry_run=dry_run, by=who_asks(deployment.settings))
        done, created = continued.first, continued.created
    elif dry_run:
        done, created = submitting.dry_run(request), False
    else:
        done, created = submitting.submit(*submitting.connect_for(request), job_id)
    warnings = continued.warnings if continued else done.warnings if done else ()
    if as_json:
        print_json({**_as_json(done, continued), "created": created, "warnings": [*doubts, *warnings]})
        return
    _print(done, continued, created=created)
    for warning in warnings:
        warn(warning)


def _as_json(done: FirstJob | None, continued: Continued | None) -> dict[str, object]:
    """With nothing to do, the run is the one that was to be continued."""
    shown: dict[str, object] = {"run": continued and continued.continues, "region": None, "changes": [], "job": None}
    if done:
        shown = {"run": done.job.uid or None, "region": done.region, "changes": done.changes, "job": done.job.json}
    if continued:
        shown |= {
            "continues": continued.continues,
            "indices": format_indices(continued.indices),
            "kept": continued.kept,
        }
    return shown


def _print(done: FirstJob | None, continued: Continued | None, *, created: bool) -> None:
    plan, rows = continued and continued.plan, dict[str, Sequence[str]]()
    if plan:
        rows = {"Runs": plan.lines(running=True), "Keeps": plan.lines(running=False)}
    if not done:
        print_details("Nothing to do, so nothing was created.", rows)
        return
    if not (run := done.job.uid):
        headline = "Dry run: nothing was created. Add --json for the whole job."
    else:
        headline = f"Created {done.job.path}" if created else f"Already submitted as {done.job.path}"
    rows = {
        "Run": [run],
        "Continues": [continued.continues] if continued else [],
        **rows,
        "After": list(done.job.prerequisites),
        "Shape": [describe(done.job.shape_in(done.region))],
        "Changes": (done.changes or ["none"]) if created or not run else [],
        "Follow": [f"rebatch wait {run}"] if run and not retrying_engine(done.job) else [],
    }
    print_details(headline, rows)
