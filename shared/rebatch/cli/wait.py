"""`rebatch wait`."""

import sys

import click

from rebatch.cli.choosing import DURATION
from rebatch.cli.progress import progress_bar
from rebatch.cli.standing import print_standing, standing_of
from rebatch.cli.terminal import FAILED, INTERRUPTED, TIMED_OUT, fail, json_option, print_json
from rebatch.core.model.cohort import State
from rebatch.core.model.run import Run
from rebatch.core.present.views import summary
from rebatch.service.client import wait as waiting
from rebatch.service.client.connect import connect


@click.command("wait")
@click.argument("run")
@click.option("--timeout", type=DURATION, metavar="30m", help="Give up after this long. The run goes on.")
@json_option
def wait(run: str, timeout: float | None, as_json: bool) -> None:
    """Wait until a run has ended, retries and all. Exits 0 if it succeeded, 1 if not, and 124 at the timeout.

    RUN is a run's id, or the id or full name of any of its jobs, even one that was submitted a moment ago.
    """
    deployment = connect()
    try:
        with progress_bar("tasks ended", "Waiting for rebatch to see the job.") as update:

            def look(latest: Run) -> None:
                line = summary(latest)
                ended = sum(count for state, count in line.task_counts.items() if state.ended)
                update(ended, line.task_count, line.headline)

            ended_run = waiting.wait(deployment, run, timeout_s=timeout, on_progress=look)
    except TimeoutError as error:
        fail(str(error), TIMED_OUT)
    except KeyboardInterrupt:
        fail("interrupted. The run goes on", INTERRUPTED)
    standing = standing_of(deployment, ended_run)
    if as_json:
        print_json(standing.as_json())
    else:
        print_standing(standing, [task for task in standing.view.tasks if task.state is not State.SUCCEEDED])
    if ended_run.state is not State.SUCCEEDED:
        sys.exit(FAILED)
