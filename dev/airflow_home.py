"""A real Airflow, by default with a SQLite database, in a folder of its own."""

import os
import subprocess
import sys
from pathlib import Path


class AirflowHome:
    def __init__(self, folder: Path, dags: Path, settings: dict[str, str] | None = None) -> None:
        self.folder = folder
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        self.environment = inherited | {
            "AIRFLOW_HOME": str(folder),
            "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            # Otherwise a DAG that changed within 30 s of its last run would be run with its old tasks.
            "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
            "NO_COLOR": "1",
            **(settings or {}),
        }
        self.run("db", "migrate").check_returncode()

    def run(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        """Runs the `airflow` command with further environment variables. All its output is in `stdout`."""
        command = [sys.executable, "-m", "airflow", *arguments]
        env = self.environment | variables
        return subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
