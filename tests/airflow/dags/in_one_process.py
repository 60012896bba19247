"""As a script, this runs its DAG with `dag.test()`, and writes what it saw to seen.json in Airflow's home."""

import json
import os
import re
import signal
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow import DAG, __version__
from airflow.operators.python import PythonOperator
from google.cloud import batch_v1

from rebatch.airflow import RebatchSubmitJobOperator, RunTrigger
from rebatch.service.client.airflow_task.runs import Watch
from rebatch.service.deployment import Deployment

PLACE = {"project_id": "example-project", "region": "us-central1"}
seen = {"connections": [], "triggers": []}


def job_that_runs(text):
    return {"task_groups": [{"task_spec": {"runnables": [{"script": {"text": text}}]}}]}


def die_once(context, result):
    if context["ti"].try_number == 1:
        raise RuntimeError("the worker is lost before it can record the result")


def keep(align, lost):
    seen["returned"] = {"align": align, "lost": lost}


with DAG("nightly", schedule=None, default_args={"gcp_conn_id": "lab", "retry_delay": timedelta(0)}) as dag:
    page = (Path(__file__).parents[3] / "docs/python.md").read_text("utf-8")
    names = {"job": batch_v1.Job(job_that_runs("align {{ ds }}"))}
    exec(re.search(r"^from rebatch\.airflow .*?^\)", page, re.DOTALL | re.MULTILINE)[0], names)

    def operator(name, **options):
        arguments = PLACE | {"job": job_that_runs(name), "job_name": name, "polling_period_seconds": 0.1}
        return RebatchSubmitJobOperator(task_id=name, **arguments | options)

    names["align"].polling_period_seconds = 0.1
    names["align"].impersonation_chain = ["{{ 'batch' }}@example-project.iam.gserviceaccount.com"]
    lost = operator("lost", job_name="lost-{{ ti.try_number }}", project_id=None, retries=1, post_execute=die_once)
    PythonOperator(
        task_id="downstream", python_callable=keep, op_kwargs={"align": names["align"].output, "lost": lost.output}
    )
    operator("bug", retries=2, deferrable=True)
    operator("slow", timeout_seconds=0.5, deferrable=True)
    RebatchSubmitJobOperator.partial(
        task_id="mapped",
        job=batch_v1.Job(job_that_runs("shard {{ ti.map_index }}")),
        polling_period_seconds=0.1,
        **PLACE,
    ).expand(job_name=["shard-0", "shard-1"])
    dag.tasks >> operator("slower", execution_timeout=timedelta(hours=1), trigger_rule="all_done")


def record_connections():
    connect, run = Deployment.connect, RunTrigger.run

    def recording_connect(settings, policy):
        in_thread = threading.current_thread() is not threading.main_thread()
        seen["connections"].append([settings.credentials.service_account_email, in_thread])
        return connect(settings, policy)

    def recording_run(trigger):
        arguments = json.loads(json.dumps(trigger.serialize()[1]))
        seen["triggers"].append(arguments["instance"]["task_id"])
        return run(RunTrigger(**arguments))

    Deployment.connect, RunTrigger.run = recording_connect, recording_run


def skip_to_the_execution_timeout():
    look = Watch.look

    def interrupted(watch):
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.raise_signal(signal.SIGALRM)
        return look(watch)

    Watch.look = interrupted


if __name__ == "__main__":
    from airflow.exceptions import AirflowTaskTimeout
    from airflow.utils.db import upgradedb

    upgradedb()
    record_connections()
    skip_to_the_execution_timeout()
    dag.resolve_template_files()  # as Airflow does when it loads a DAG
    with suppress(AirflowTaskTimeout):  # Airflow 2 lets it out, so the task that times out is the last
        dag.test(**{"execution_date" if __version__ < "3" else "logical_date": datetime(2026, 4, 12, tzinfo=UTC)})
    Path(os.environ["AIRFLOW_HOME"], "seen.json").write_text(json.dumps(seen))
