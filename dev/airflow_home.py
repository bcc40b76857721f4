"""A real Airflow, by default with a SQLite database, in a folder of its own."""

import os
import subprocess
import sys
from pathlib import Path

from .warm_airflow import WarmAirflow

_DAGS_FOLDER = "AIRFLOW__CORE__DAGS_FOLDER"


class AirflowHome:
    def __init__(self, folder: Path, dags: Path, settings: dict[str, str] | None = None) -> None:
        self.folder = folder
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        self.environment = inherited | {
            "AIRFLOW_HOME": str(folder),
            _DAGS_FOLDER: str(dags),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            # Otherwise a DAG that changed within 30 s of its last run would be run with its old tasks.
            "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
            "NO_COLOR": "1",
            **(settings or {}),
        }
        self._warm: dict[str | None, WarmAirflow] = {}  # by folder of DAGs
        self.run("db", "migrate").check_returncode()

    def run(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        """Runs the `airflow` command with further environment variables. All its output is in `stdout`."""
        command = [sys.executable, "-m", "airflow", *arguments]
        env = self.environment | variables
        return subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def run_warm(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        """As `run`, but in a fork of a process that has loaded Airflow. Call `close` to end that process.

        Airflow reads many settings as it loads, so a command with settings of its own starts cold.
        """
        settings = {name: value for name, value in variables.items() if name.startswith("AIRFLOW__")}
        if settings.keys() - {_DAGS_FOLDER}:
            return self.run(*arguments, **variables)
        dags = settings.get(_DAGS_FOLDER)
        if dags not in self._warm or not self._warm[dags].is_alive:
            self._warm[dags] = WarmAirflow(self.environment | settings)
        return self._warm[dags].run(*arguments, **variables)

    def close(self) -> None:
        while self._warm:
            self._warm.popitem()[1].close()
