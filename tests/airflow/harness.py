"""Real Airflow, in an environment of its own, against a `World`. AIRFLOW_MAJOR=3 chooses the other version."""

import json
import os
import socket
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

import rebatch
from tests.end_to_end.running import started, until
from tests.gateway.clients import needs
from tests.world import MINUTE, PROJECT, World

HERE = Path(__file__).parent
MAJOR = os.environ.get("AIRFLOW_MAJOR", "2")
BIN = HERE.parents[1] / f".tools/airflow-{MAJOR}/bin"
ACCOUNT = f"airflow@{PROJECT}.iam.gserviceaccount.com"


class Airflow(ExitStack):
    """Its home is `folder`, where each process also writes a log. It has the DAGs of one file in dags/."""

    def __init__(self, world, folder, dag_file):
        super().__init__()
        self._swept_at = world.now = time.time()  # the operator reads the real clock
        self.world, self.folder, self.port = world, folder, _free_port()
        settings = {
            "CORE__DAGS_FOLDER": HERE / "dags" / dag_file,
            "CORE__LOAD_EXAMPLES": False,
            "CORE__PARALLELISM": 2,
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": False,
            "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{self.port}/execution/",
            "API_AUTH__JWT_SECRET": "made-up" * 10,
            "DATABASE__LOAD_DEFAULT_CONNECTIONS": False,
            "USAGE_DATA_COLLECTION__ENABLED": False,
        }
        self.env = {f"AIRFLOW__{name}": str(value) for name, value in settings.items()} | {
            "AIRFLOW_HOME": str(folder),
            "AIRFLOW_CONN_LAB": json.dumps({"conn_type": "google_cloud_platform", "extra": _made_up_connection()}),
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "PYTHONPATH": str(Path(rebatch.__file__).parents[1]),
            "SCARF_ANALYTICS": "false",
            "DO_NOT_TRACK": "1",
        }

    def start(self, log_name, *command):
        log = self.enter_context((self.folder / f"{log_name}.log").open("a"))
        streams = {"stdout": log, "stderr": subprocess.STDOUT}
        return self.enter_context(started(self.folder, command=command, env=self.env, **streams))

    def run(self, *command):
        process = self.start("commands", *command)
        self.until(lambda: process.poll() is not None)
        assert process.returncode == 0, (self.folder / "commands.log").read_text()[-10_000:]

    def until(self, condition):
        """Meanwhile the deployment answers, and the waits of Batch and of rebatch pass in moments."""

        def turn():
            self.world.wait(2 if self.world.batch.jobs() else 0)
            if self.world.now >= self._swept_at + MINUTE:
                self._swept_at = self.world.now
                self.world.sweep()
            return condition()

        return until(turn)

    def query(self, sql, *values):
        with closing(sqlite3.connect(self.folder / "airflow.db", timeout=60)) as database:
            return database.execute(sql, values).fetchall()


@contextmanager
def running_airflow(folder, dag_file, script):
    needs(BIN / "airflow")
    with pytest.MonkeyPatch.context() as patch, closing(World(patch)) as world:
        world.batch.script = script
        with Airflow(world, folder, dag_file) as airflow:
            yield airflow


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _made_up_connection():
    key = rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    account = {
        "type": "service_account",
        "project_id": PROJECT,
        "client_email": ACCOUNT,
        "private_key": key.decode(),
        "token_uri": "http://127.0.0.1:9/token",
    }
    return {"keyfile_dict": json.dumps(account)}
