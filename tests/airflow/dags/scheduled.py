"""DAGs for Airflow's scheduler. A run's id is its job's name."""

from datetime import timedelta

from airflow import DAG
from airflow.models import BaseOperator

from rebatch.airflow import RebatchSubmitJobOperator


class Fetch(BaseOperator):
    def execute(self, context):
        pass


for dag_id, options in {
    "worker": {},
    "worker_with_retry": {"retries": 1},
    "deferred": {"deferrable": True},
    "deferred_with_timeout": {"deferrable": True, "execution_timeout": timedelta(seconds=45)},
}.items():
    with DAG(dag_id, schedule=None):
        work = RebatchSubmitJobOperator.partial(
            task_id="work",
            project_id="example-project",
            region="us-central1",
            job={"task_groups": [{"task_spec": {"runnables": [{"script": {"text": "work"}}]}}]},
            gcp_conn_id="lab",
            polling_period_seconds=1,
            retry_delay=timedelta(0),
            **options,
        ).expand(job_name=["{{ run_id }}"])
        Fetch(task_id="fetch") >> work
